"""Fitting Gaussians to views: `loop` is the schedule, and `step` is one step."""
