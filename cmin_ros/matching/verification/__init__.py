"""The verification cascade, its features and its confidence model."""
