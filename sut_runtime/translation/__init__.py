"""Translating a text: its passages, their attempts at each stage, and the result that they make."""
