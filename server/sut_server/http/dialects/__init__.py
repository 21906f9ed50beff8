"""Each API that the server speaks, as a thin adapter over `service.execution`."""
