"""The reference model, which is trained and which backends are checked against, and its cost."""
