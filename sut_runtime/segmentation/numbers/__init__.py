"""Checking by value that a translation has the numbers of its source, in its own notation."""
