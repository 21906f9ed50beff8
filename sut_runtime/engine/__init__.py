"""Continuous batching for one model. Start reading at `engine.py`. The package is private.

The server's process imports `messages`, `options`, `priority` and `scheduler`, so they avoid torch.
"""
