"""Measures and fits the curves, presets and gates of `sut calibrate` and `sut cascade`."""
