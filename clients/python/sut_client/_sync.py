import itertools
import time
from collections.abc import Generator
from typing import Any, Self, Unpack, cast

import httpx

from sut_client import _protocol as protocol
from sut_client._types import (
    ChatCompletion,
    ChatMessage,
    ChatOptions,
    Delta,
    FileOptions,
    FileReply,
    GenerateOptions,
    Model,
    Reply,
    ScoreOptions,
    Texts,
    TranslateOptions,
)

Stream = Generator[Delta | Reply, None, None]


class Client:
    """`timeout` is the longest silence, in seconds. Threads may share a client.

    A failure to connect, a 429, 502 or 503 is retried up to `retries` times, no sooner than the
    server's Retry-After. A stream is never retried once it has begun.
    """

    def __init__(
        self,
        url: str = protocol.DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float | None = 310,
        retries: int = 2,
    ) -> None:
        self._http = httpx.Client(**protocol.http_options(url, api_key, timeout))
        self._retries = retries

    def translate(self, text: Texts, **options: Unpack[TranslateOptions]) -> Reply:
        return cast(Reply, self._json("/v1/translate", {"text": text, **options}))

    def translate_file(
        self, content: bytes, name: str, **options: Unpack[FileOptions]
    ) -> FileReply:
        """The suffix of `name` gives the format. The reply's `content` is the translated file."""
        body = {**options, "file": (name, content)}
        with protocol.typed_errors():
            response = self._send("/v1/translate/file", body, stream=False)
            return cast(FileReply, protocol.file_reply(response))

    def generate(self, prompt: Texts, **options: Unpack[GenerateOptions]) -> Reply:
        return cast(Reply, self._json("/v1/generate", {"prompt": prompt, **options}))

    def score(self, output: Texts, **options: Unpack[ScoreOptions]) -> Reply:
        return cast(Reply, self._json("/v1/score", {"output": output, **options}))

    def chat(self, messages: list[ChatMessage], **options: Unpack[ChatOptions]) -> ChatCompletion:
        body = {"messages": messages, **options}
        return cast(ChatCompletion, self._json("/v1/chat/completions", body))

    def chat_stream(
        self, messages: list[ChatMessage], **options: Unpack[ChatOptions]
    ) -> Generator[ChatCompletion, None, None]:
        """OpenAI's chunks. Closing the generator cancels the request."""
        return self._stream("/v1/chat/completions", {"messages": messages, **options})

    def translate_stream(self, text: Texts, **options: Unpack[TranslateOptions]) -> Stream:
        """Deltas, then the whole reply. Closing the generator cancels the request."""
        return self._stream("/v1/translate", {"text": text, **options})

    def generate_stream(self, prompt: Texts, **options: Unpack[GenerateOptions]) -> Stream:
        """Deltas, then the whole reply. Closing the generator cancels the request."""
        return self._stream("/v1/generate", {"prompt": prompt, **options})

    def models(self) -> list[Model]:
        return cast(list[Model], self._json("/v1/models", None)["data"])

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _json(self, path: str, body: dict[str, Any] | None) -> Any:
        if body and "stream" in body:
            raise TypeError("for a stream, call translate_stream, generate_stream or chat_stream")
        with protocol.typed_errors():
            return self._send(path, body, stream=False).json()

    def _stream(self, path: str, body: dict[str, Any]) -> Generator[Any, None, None]:
        with protocol.typed_errors():
            response = self._send(path, body | {"stream": True}, stream=True)
            try:
                events = protocol.EventReader(response)
                for line in response.iter_lines():
                    yield from events.read(line)
                events.close()
            finally:
                response.close()

    def _send(self, path: str, body: dict[str, Any] | None, *, stream: bool) -> httpx.Response:
        request = self._http.build_request(url=path, **protocol.request_options(body))
        attempts = itertools.count()
        while True:
            try:
                response = self._http.send(request, stream=stream)
            except protocol.RETRIED_ERRORS:
                if (
                    wait := protocol.wait_before_retry(None, next(attempts), self._retries)
                ) is None:
                    raise
            else:
                if response.is_success:
                    return response
                response.read()
                wait = protocol.wait_before_retry(response, next(attempts), self._retries)
                if wait is None:
                    raise protocol.refusal(response)
            time.sleep(wait)
