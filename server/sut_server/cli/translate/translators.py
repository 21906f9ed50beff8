"""Where `sut translate` sends its work: to models in this process, or to a server."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, Protocol, cast

from sut_runtime.api import Model
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import InvalidValueError, SutError, TooLargeError
from sut_runtime.formats.document import Languages
from sut_runtime.schema.files import FileReply
from sut_runtime.schema.replies import Reply, Result
from sut_runtime.schema.requests import TranslateRequest
from sut_server.cli.translate.model_choice import default_direction, load_translator

KEY_VARIABLE = "SUT_API_KEY"
_RETRIES = 4  # for a server that is busy or restarting


class Translator(Protocol):
    def translate(self, text: str | list[str], **fields: Any) -> Reply: ...

    def translate_file(
        self, content: bytes, name: str, *, progress: Callable[[float], object], **fields: Any
    ) -> FileReply: ...


class Server:
    """A running server, with a model's methods and errors. Its work is at batch priority."""

    def __init__(self, url: str, model: str | None) -> None:
        import sut_client

        if not url.startswith(("http://", "https://")):
            raise SutError(f"--server {url[:80]!r} is not an address such as http://localhost:8000")
        self._url = url
        self._fields: dict[str, Any] = {"priority": "batch", "model": model}
        key = os.environ.get(KEY_VARIABLE) or None
        if key and not (key.isascii() and key.isprintable()):
            raise SutError(f"{KEY_VARIABLE} holds a character that no key has")
        with self._as_own_errors():
            self._client = sut_client.Client(url, api_key=key, retries=_RETRIES)

    def translate(self, text: str | list[str], **fields: Any) -> Reply:
        with self._as_own_errors():
            return cast(Reply, self._client.translate(text, **fields | self._fields))

    def translate_file(
        self, content: bytes, name: str, *, progress: Callable[[float], object], **fields: Any
    ) -> FileReply:
        with self._as_own_errors():
            reply = self._client.translate_file(content, name or "file", **fields | self._fields)
        return cast(FileReply, reply)

    @contextlib.contextmanager
    def _as_own_errors(self) -> Iterator[None]:
        import httpx

        import sut_client

        try:
            yield
        except sut_client.InvalidRequestError as error:
            kind = TooLargeError if error.status == 413 else InvalidValueError
            raise kind(str(error), error.param) from None
        except sut_client.AuthenticationError as error:
            raise SutError(f"{self._url}: {error}. Put your key in {KEY_VARIABLE}") from None
        except (sut_client.SutClientError, httpx.InvalidURL) as error:
            raise SutError(f"{self._url}: {error}") from None


class Translators:
    """Gives the translator for each direction. No model is loaded until needed, or twice."""

    def __init__(
        self,
        model: str | None,
        draft: str | None,
        server: str | None,
        options: EngineOptions,
        request: TranslateRequest,  # with no text
        fields: dict[str, Any],
    ) -> None:
        self._model, self._draft, self._options = model, draft, options
        self._request, self._fields = request, fields
        self._server = Server(server, model) if server is not None else None
        self._loaded: dict[tuple[str, ...], Model] = {}
        self._chosen: dict[tuple[str | None, str | None], tuple[Translator, str | None]] = {}
        self._directions: dict[tuple[str | None, str | None], Languages] = {}

    def choose(
        self, source: str | None, target: str | None, read_sample: Callable[[], str] = str
    ) -> tuple[Translator, dict[str, Any]]:
        """Also returns the fields to send. A wrong one is an error even if there is no input."""
        is_new = (source, target) not in self._chosen
        if is_new and self._server:
            self._chosen[source, target] = self._server, target
        elif is_new:
            request = self._request.model_copy(update={"source": source, "target": target})
            self._chosen[source, target] = load_translator(
                self._model, self._draft, request, self._options, read_sample, self._loaded
            )
        translator, settled = self._chosen[source, target]
        fields = self._fields | {"source": source, "target": settled}
        if is_new:
            translator.translate([], **fields)
        return translator, fields

    def direction(self, source: str | None, target: str | None) -> Languages:
        """Complete a direction. Only a named model or a server has to be asked."""
        if self._model is None and self._server is None:
            return Languages(*default_direction(source or "en", target))
        if (source, target) not in self._directions:
            try:
                translator, fields = self.choose(source, target)
                (result,) = translator.translate("", **fields)["results"]
            except InvalidValueError as error:  # It is no fault of one file.
                raise SutError(str(error)) from None
            if "source" not in result:
                raise SutError("this model has no languages, so it reads only plain text")
            found = Languages(source or result["source"], target or result["target"])
            self._directions[source, target] = found
        return self._directions[source, target]

    def translate_units(self, languages: Languages, units: list[str]) -> list[Result]:
        translator, fields = self.choose(*languages)
        return translator.translate(units, **fields, format="unit")["results"]
