"""Conversion of sensor messages to frames, shared by the nodes and the bag reader. It does not import ROS."""
