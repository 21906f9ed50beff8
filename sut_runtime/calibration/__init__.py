"""Private. What `sut calibrate` and `sut cascade` measure and fit: curves, presets and gates."""
