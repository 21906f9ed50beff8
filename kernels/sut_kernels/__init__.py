"""A Transformer's arithmetic, in three backends behind one interface.

Private to sut-serve. Start at `spec` and `interface`.
Importing this package does not import torch.
"""
