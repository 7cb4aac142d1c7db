"""Scoring of trajectories and checkpoints against ground truth, and baseline methods."""
