"""The HTTP side: the application, each API that it speaks, and the life of one request."""
