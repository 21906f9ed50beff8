"""What a caller sends and gets back, the same over HTTP and in Python."""
