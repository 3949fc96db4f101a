"""A run's mesh, Gaussians and cameras in the browser. Needs the `view` extra."""
