# The paper's settings for DTU, three views.
# Mesh settings are in the data set's units, so scripts/run_dtu.sh passes them.
preset: paper
resolution: 2
depth_conf_thrsh: 2.0
depth_conf_thrsh_2: 2.0
multi_view_max_angle: 45
