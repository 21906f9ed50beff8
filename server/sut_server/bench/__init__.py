"""The parts of `sut bench`. The scripts in benchmarks/ use them too."""
