"""English words that show where a sentence starts, or that a text is a title and not a name."""

# Those that a title may leave in small letters.
MINOR_WORDS = frozenset({
    "a", "an", "and", "as", "at", "but", "by", "for", "from", "in", "into", "of", "on", "or", "the",
    "to", "with",
})  # fmt: skip
FUNCTION_WORDS = MINOR_WORDS | frozenset({
    "after", "all", "am", "are", "be", "can", "could", "did", "do", "does", "has", "have", "he",
    "her", "here", "his", "how", "i", "if", "is", "it", "let", "me", "my", "no", "not", "our",
    "please", "she", "so", "thank", "thanks", "that", "their", "then", "there", "these", "they",
    "this", "those", "was", "we", "were", "what", "when", "where", "which", "who", "why", "would",
    "yes", "you", "your",
})  # fmt: skip
