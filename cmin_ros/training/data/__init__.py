"""Augmentation and batch loading."""
