"""`sut translate`. Start at `command`, which reads the input, loads a model and writes."""
