"""`cmin doctor`: checks of a setup, and calibration of the camera and the map against GNSS."""
