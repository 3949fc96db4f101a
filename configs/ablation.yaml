# The paper's ablation, as variants for `vggs sweep --variants`.
baseline: {weight_depth: 0, weight_rdc: 0, weight_normal: 0}
depth: {weight_rdc: 0, weight_normal: 0}
depth_rdc: {weight_normal: 0}
paper: {}
