"""Checks that a translation has the numbers of its source, in the target's notation."""
