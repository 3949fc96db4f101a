"""Each view's surface: its prior, brought to the scene's scale and corrected by the photos."""
