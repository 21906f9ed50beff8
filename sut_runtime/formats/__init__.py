"""File formats. Each has one module, whose `parse` gives a `Document`."""
