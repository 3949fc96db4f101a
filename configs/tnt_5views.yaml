# The paper's settings for Tanks and Temples, 5 views.
# The depth cut is in the data set's units, so scripts/run_tnt.sh passes it.
preset: paper
resolution: 2
depth_conf_thrsh: 1.2
depth_conf_thrsh_2: 0
multi_view_max_angle: 90
exposure_compensation: true
densify_abs_grad_threshold: 0.00015
opacity_cull_threshold: 0.05
use_depth_filter: true
