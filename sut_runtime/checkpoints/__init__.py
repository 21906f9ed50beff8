"""Private. The model folder, and the import of other programs' checkpoints."""
