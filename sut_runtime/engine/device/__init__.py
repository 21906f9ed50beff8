"""The buffers that the backend works on, and how the host writes and reads them."""
