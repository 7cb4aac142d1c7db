"""Tracking over a stream of frames: preprocessing, Kalman filter, visual odometry, search policy and state."""
