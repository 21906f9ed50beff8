"""Drafts with no second model: what followed the last few tokens when they last occurred."""

_MATCH_LENGTHS = (4, 2)  # in tokens; the longer the match, the likelier its continuation


class Lookup:
    """The tokens are kept as the characters of a string, which Python searches quickly."""

    def __init__(self, hint: list[int]) -> None:
        """The `hint` is searched too, as if it came before the inputs."""
        self._text, self._hint_length = "".join(map(chr, hint)), len(hint)

    def find(self, inputs: list[int], count: int) -> tuple[int, list[int]]:
        """Give the length of the best match for the end of `inputs`, and what followed it.

        `inputs` may only grow from one call to the next.
        """
        new = inputs[len(self._text) - self._hint_length :]
        text = self._text = self._text + "".join(map(chr, new))
        for length in _MATCH_LENGTHS:
            if (start := text.rfind(text[-length:], 0, -1)) >= 0:
                return length, list(map(ord, text[start + length : start + length + count]))
        return 0, []
