"""The papers' experiments, each a command: `python -m experiments NAME`."""
