"""VGGT (Wang et al., CVPR 2025): depth, confidence and cameras from a set of photos."""
