"""Private. What each threshold costs and buys, measured by `sut calibrate`."""
