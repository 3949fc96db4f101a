"""Depth, normals and cameras that guide training."""
