"""Private. Text to ids and back. Never imports torch."""
