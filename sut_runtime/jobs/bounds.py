"""A server's limits on what one request may come to. In Python there are none."""

import sys
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass

from sut_runtime.errors import TooLargeError


@dataclass(frozen=True)
class Bounds:
    characters: int = sys.maxsize  # to translate, once the markup has been taken out
    sequences: int = sys.maxsize
    output_tokens: int = sys.maxsize  # of a sequence whose request sets no max_tokens
    reply_bytes: int = sys.maxsize
    abandoned: Callable[[], bool] = bool  # whether the caller has gone
    keeps_passages: bool = False  # for a calibration to study; they take far more memory
    cache_scope: int = 0  # a request reuses only the prefixes of those with the same scope

    def check(self) -> None:
        """Call this between pieces of work. It raises if the caller has gone.

        Low-priority work may also pause here, so hold no lock, not even a cached_property's.
        """
        if self.abandoned():
            raise CancelledError

    def check_characters(self, count: int) -> None:
        if count > self.characters:
            raise TooLargeError(
                f"there are {count} characters to translate; "
                f"this server's limit is {self.characters} (--max-characters)",
                "text",
            )

    def check_sequences(self, count: int, param: str) -> None:
        if count > self.sequences:
            raise TooLargeError(
                f"the request has over {self.sequences} segments, this server's limit "
                "(--max-segments)",
                param,
            )

    def check_reply(self, size: int, param: str | None) -> None:
        if size > self.reply_bytes:
            raise TooLargeError(
                f"the reply could come to over {self.reply_bytes} bytes, this server's limit "
                "(--max-reply-bytes); ask for fewer texts, tokens, details or top_logprobs",
                param,
            )
