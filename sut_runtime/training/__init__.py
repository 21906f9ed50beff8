"""`sut train` and `sut distill`. Start at `trainer`."""
