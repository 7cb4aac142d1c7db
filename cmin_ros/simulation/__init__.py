"""Synthetic landscapes, and simulated flights over any map. All output is deterministic for a seed."""
