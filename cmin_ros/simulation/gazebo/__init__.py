"""Gazebo worlds generated from maps, and a Gazebo server that is stepped once per frame."""
