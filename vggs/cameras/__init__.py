"""Cameras and points from matches between photos."""
