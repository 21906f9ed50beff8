"""Private. From a request to sequences, and from their updates to a reply.

Does no input or output and never imports torch, so the server and `sut_runtime.load` share it.
"""
