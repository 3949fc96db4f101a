# The paper's settings for DTU, three views, where they differ from arguments/.
# Mesh settings are in the data set's units, so scripts/run_dtu.sh passes them.
preset: paper
resolution: 2
