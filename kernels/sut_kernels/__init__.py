"""The arithmetic of a Sparse Universal Transformer, in three backends behind one interface.

Private to sut-serve. Start at `interface`. Importing this package does not import torch.
"""
