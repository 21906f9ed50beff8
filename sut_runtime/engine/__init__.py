"""Private. Continuous batching for one model. Start at `engine`.

`messages`, `options` and `scheduler` never import torch.
"""
