# Variants for `vggs sweep --variants`: the default recipe, less one part at a time.
default: {}
no_surface_start: {surface_start: off}
no_ncc: {weight_ncc: 0}
no_depth: {weight_depth: 0}
no_exposure: {exposure_compensation: off}
with_single_view: {single_view_weight: 0.05}
no_plane_fusion: {plane_fusion: off}
no_gaussians: {iterations: 0}
paper: {preset: paper, resolution: 2}
