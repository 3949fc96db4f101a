"""Multi-view matching, shared by the stereo prior and the dense calibration of any prior."""
