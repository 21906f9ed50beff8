"""What one request may ask of a server. Each refusal names the option that raises the limit."""

from sut_runtime.errors import InvalidValueError, PromptTooLongError, TooLargeError
from sut_runtime.records import Record, option
from sut_runtime.registry.served import Served
from sut_runtime.schema.requests import Request, TranslateRequest, as_list

_LEAST_WAITING_BYTES = 256 << 20


class Limits(Record):
    max_body_bytes: int = option(4 << 20, "Largest request, apart from a file in it.", ge=1)
    max_upload_bytes: int = option(64 << 20, "Largest request with a file to translate.", ge=1)
    max_json_depth: int = option(64, "Deepest nesting in a body.", ge=2, le=256)
    max_texts: int = option(4096, "Texts or prompts in a request.", ge=1)
    max_characters: int = option(500_000, "Characters in a request's texts.", ge=1)
    max_segments: int = option(20_000, "Sentences in a request.", ge=1)
    max_reply_bytes: int = option(20 << 20, "Largest reply that a request could come to.", ge=1)
    max_beam_size: int = option(16, "Widest beam.", ge=1, le=64)
    max_output_tokens: int = option(4096, "Longest output of one sequence.", ge=1)
    max_halting_threshold: float = option(1.0, "A ceiling on the threshold.", ge=0, le=1)
    max_queue: int = option(512, "Requests held at once, running or waiting.", ge=1)
    request_timeout: float = option(300.0, "Seconds for a request.", gt=0, le=86400)
    client_timeout: float = option(
        30.0, "Seconds to send a body, or to go without reading.", gt=0, le=86400, frozen=True
    )

    @property
    def waiting_bytes(self) -> int:
        """The memory that clients share for requests. Files to be fetched get as much again."""
        return max(4 * self.max_body_bytes, 4 * self.max_upload_bytes, _LEAST_WAITING_BYTES)

    def require(self, limit: str, amount: int, what: str, param: str | None = None) -> None:
        if amount > getattr(self, limit):
            raise TooLargeError(self._complaint(limit, what), param)

    def check_prompt(self, size: int, param: str) -> None:
        """Refuse one prompt of `size` characters that is too long even to be split into tokens."""
        if size > self.max_characters:
            what = f"{param} has {size} characters"
            raise PromptTooLongError(self._complaint("max_characters", what), param)

    def check_lists(self, fields: object) -> None:
        """Refuse an overlong list before validation, which takes seconds for a million items."""
        for name, value in fields.items() if isinstance(fields, dict) else ():
            if isinstance(value, list) and len(value) > self.max_texts:
                param = ascii(name[:80])[1:-1]
                is_ids = name in ("prompt", "tokens") and type(value[0]) is int
                limit, unit = ("max_characters", "tokens") if is_ids else ("max_texts", "texts")
                self.require(limit, len(value), f"{param} comes to {len(value)} {unit}", param)

    def check_texts(self, texts: list[str], param: str, copies: int = 1) -> int:
        """Check `copies` of each text against the limits, and return the number of characters."""
        count, characters = copies * len(texts), copies * sum(map(len, texts))
        self.require("max_texts", count, f"{param} comes to {count} texts", param)
        self.require("max_characters", characters, f"{param} has {characters} characters", param)
        return characters

    def check(self, request: Request, *, is_formatted: bool) -> int:
        """Check a request, and return its size in characters. A format's text is checked later."""
        for param, limit in (
            ("beam_size", "max_beam_size"),
            ("max_tokens", "max_output_tokens"),
            ("min_tokens", "max_output_tokens"),
        ):
            value = getattr(request, param, None) or 0
            self.require(limit, value, f"{param} is {value}", param)
        if (request.deadline_ms or 0) > 1000 * self.request_timeout:
            what = f"deadline_ms comes to {(request.deadline_ms or 0) / 1000:g} s"
            raise InvalidValueError(self._complaint("request_timeout", what), "deadline_ms")
        if isinstance(request, TranslateRequest) and is_formatted:
            texts = as_list(request.text)
            self.require("max_texts", len(texts), f"text comes to {len(texts)} texts", "text")
            return sum(map(len, texts))
        copies = getattr(request, "n", 1)
        return sum(
            self.check_texts(as_list(getattr(request, param, None)), param, copies)
            for param in ("text", "prompt", "output")
        )

    def threshold(self, model: Served, request: Request) -> float:
        """A threshold over the ceiling is refused if the request named it, and else lowered."""
        threshold = model.threshold(request)
        if threshold > self.max_halting_threshold and model.halts:
            for param in ("halting_threshold", "preset"):
                if getattr(request, param) is not None:
                    what = f"{param} gives a threshold of {threshold:g}"
                    raise InvalidValueError(self._complaint("max_halting_threshold", what), param)
            if field := model.field_against(request, self.max_halting_threshold):
                what = f"{field} needs a threshold of {threshold:g}"
                raise InvalidValueError(self._complaint("max_halting_threshold", what), field)
        return min(threshold, self.max_halting_threshold)

    def _complaint(self, limit: str, what: str) -> str:
        flag = limit.replace("_", "-")
        return f"{what}; this server's limit is {getattr(self, limit):.12g} (--{flag})"
