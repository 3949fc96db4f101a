"""Cameras, views, the readers of each input format, and the Gaussians."""
