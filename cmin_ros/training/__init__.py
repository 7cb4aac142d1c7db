"""Training, confidence calibration and site adaptation of the model."""
