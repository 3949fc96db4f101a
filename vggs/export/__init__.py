"""From a run's results to things that people use: a textured model, a print, a turntable."""
