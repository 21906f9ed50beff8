"""Private. `sut train`."""
