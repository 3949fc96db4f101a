"""Whether a run can be trusted, from how well its photos bear out its surfaces."""
