"""Baseline methods that the matcher and the relocalizer are compared with."""
