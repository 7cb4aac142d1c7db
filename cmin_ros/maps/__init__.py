"""Georeferenced imagery and terrain, read one window at a time."""
