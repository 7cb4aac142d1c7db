"""Matching one image against the map: coarse search, refinement and verification."""
