import asyncio
import itertools
from collections.abc import AsyncGenerator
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

Stream = AsyncGenerator[Delta | Reply, None]


class AsyncClient:
    """As `Client`, for asyncio."""

    def __init__(
        self,
        url: str = protocol.DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float | None = 310,
        retries: int = 2,
    ) -> None:
        self._http = httpx.AsyncClient(**protocol.http_options(url, api_key, timeout))
        self._retries = retries

    async def translate(self, text: Texts, **options: Unpack[TranslateOptions]) -> Reply:
        return cast(Reply, await self._json("/v1/translate", {"text": text, **options}))

    async def translate_file(
        self, content: bytes, name: str, **options: Unpack[FileOptions]
    ) -> FileReply:
        """The suffix of `name` gives the format. The reply's `content` is the translated file."""
        body = {**options, "file": (name, content)}
        with protocol.typed_errors():
            response = await self._send("/v1/translate/file", body, stream=False)
            return cast(FileReply, protocol.file_reply(response))

    async def generate(self, prompt: Texts, **options: Unpack[GenerateOptions]) -> Reply:
        return cast(Reply, await self._json("/v1/generate", {"prompt": prompt, **options}))

    async def score(self, output: Texts, **options: Unpack[ScoreOptions]) -> Reply:
        return cast(Reply, await self._json("/v1/score", {"output": output, **options}))

    async def chat(
        self, messages: list[ChatMessage], **options: Unpack[ChatOptions]
    ) -> ChatCompletion:
        body = {"messages": messages, **options}
        return cast(ChatCompletion, await self._json("/v1/chat/completions", body))

    def chat_stream(
        self, messages: list[ChatMessage], **options: Unpack[ChatOptions]
    ) -> AsyncGenerator[ChatCompletion, None]:
        """OpenAI's chunks. Closing the generator cancels the request."""
        return self._stream("/v1/chat/completions", {"messages": messages, **options})

    def translate_stream(self, text: Texts, **options: Unpack[TranslateOptions]) -> Stream:
        """Deltas, then the whole reply. Closing the generator cancels the request."""
        return self._stream("/v1/translate", {"text": text, **options})

    def generate_stream(self, prompt: Texts, **options: Unpack[GenerateOptions]) -> Stream:
        """Deltas, then the whole reply. Closing the generator cancels the request."""
        return self._stream("/v1/generate", {"prompt": prompt, **options})

    async def models(self) -> list[Model]:
        return cast(list[Model], (await self._json("/v1/models", None))["data"])

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _json(self, path: str, body: dict[str, Any] | None) -> Any:
        if body and "stream" in body:
            raise TypeError("for a stream, call translate_stream, generate_stream or chat_stream")
        with protocol.typed_errors():
            return (await self._send(path, body, stream=False)).json()

    async def _stream(self, path: str, body: dict[str, Any]) -> AsyncGenerator[Any, None]:
        with protocol.typed_errors():
            response = await self._send(path, body | {"stream": True}, stream=True)
            try:
                events = protocol.EventReader(response)
                async for line in response.aiter_lines():
                    for event in events.read(line):
                        yield event
                events.close()
            finally:
                await response.aclose()

    async def _send(
        self, path: str, body: dict[str, Any] | None, *, stream: bool
    ) -> httpx.Response:
        request = self._http.build_request(url=path, **protocol.request_options(body))
        attempts = itertools.count()
        while True:
            try:
                response = await self._http.send(request, stream=stream)
            except protocol.RETRIED_ERRORS:
                if (
                    wait := protocol.wait_before_retry(None, next(attempts), self._retries)
                ) is None:
                    raise
            else:
                if response.is_success:
                    return response
                await response.aread()
                wait = protocol.wait_before_retry(response, next(attempts), self._retries)
                if wait is None:
                    raise protocol.refusal(response)
            await asyncio.sleep(wait)
