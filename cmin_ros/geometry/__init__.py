"""Geodetic and local coordinates, attitude, the camera model and rectification."""
