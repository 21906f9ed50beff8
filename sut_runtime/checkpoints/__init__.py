"""Model folders, the hub, and the import of other programs' checkpoints."""
