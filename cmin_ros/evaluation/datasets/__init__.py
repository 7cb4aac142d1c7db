"""Readers of evaluation datasets."""
