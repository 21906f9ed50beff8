"""Real text to the clean sentences that a model knows, and their translations back into place."""
