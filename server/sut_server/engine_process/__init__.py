"""The child process that runs the engines, and the server's end of it."""
