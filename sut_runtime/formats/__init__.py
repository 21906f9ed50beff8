"""Reads and writes file formats. `document.py` has the model that they all share."""
