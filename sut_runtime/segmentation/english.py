"""English words that help to recognise the start of a sentence, a title or a number."""

# A title may leave these in lower case.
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
NEVER_LAST = frozenset({"a", "an", "and", "but", "of", "or", "the", "my", "your", "their", "our"})
# Words that a translator may rightly turn into one of these numbers, and that CLDR does not list.
NUMBER_WORDS = {
    "(?:a|an|per|single|once)\\b": (1,), "(?:both|couple|double|pair|twice)": (2,), "triple": (3,),
    "decade": (10,), "(?:dozen|noon|midday)": (12,), "midnight": (0, 12, 24), "century": (100,),
    "fortnight": (14, 15), "(?:nil|goalless)": (0,), "half": (0.5, 1.5, 30, 50),
    "quarter": (15, 25, 45),
}  # fmt: skip
