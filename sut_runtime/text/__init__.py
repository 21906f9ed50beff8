"""Tokenizers, encodings and languages. This package is private, and never imports torch."""
