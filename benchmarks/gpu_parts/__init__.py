"""The parts of `benchmarks/gpu.py`. They need only torch, triton, numpy and pytest."""
