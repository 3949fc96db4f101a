# Variants for `vggs sweep --variants`: the default recipe, less one part at a time.
default: {}
no_plane_search: {plane_search: off}
no_prior_check: {prior_check: off}
no_pose_correction: {pose_correction: off}
no_surface_start: {surface_start: off}
no_confirmed_hold: {confirmed_hold: 0}
no_plane_fusion: {plane_fusion: off}
no_gaussians: {iterations: 1, surface_tolerance: 0}
paper: {preset: paper, resolution: 2}
