"""The HTTP server and the `sut` command. Private: their routes and flags are the interface."""
