"""Continuing a prompt, and scoring an output that the caller gives."""
