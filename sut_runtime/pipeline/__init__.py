"""The way of a request, shared by the server and by Python: resolve, plan and reply.

The caller runs each job on its engines, and a server also admits it first. Nothing here or in the
packages below does input or output, or imports torch.
"""
