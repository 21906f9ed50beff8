"""API keys."""

import hashlib
import hmac
import os
from collections.abc import Mapping

from sut_runtime.errors import SutError
from sut_runtime.text.lines import read_lines

KEYS_VARIABLE = "SUT_API_KEYS"


class MissingKeyError(SutError):
    """A request has no key, and the server wants one."""


class WrongKeyError(SutError):
    """A request's key is none of the server's."""


class Keys:
    def __init__(self, file: str | None) -> None:
        """From the environment and from `file`. With none, every request is let in."""
        variable = os.environ.get(KEYS_VARIABLE, "")
        keys = variable.replace(",", " ").split()
        if variable and not keys:
            raise SutError(f"{KEYS_VARIABLE} is set, but holds no key")
        if file is not None:
            lines = (line.strip() for line in read_lines(file))
            if not (listed := [line for line in lines if line and not line.startswith("#")]):
                raise SutError(f"{file} holds no key; put one on each line")
            keys += listed
        if not all(key.isascii() and key.isprintable() and " " not in key for key in keys):
            raise SutError("an API key must be ASCII with no spaces, so that a header can carry it")
        self._digests = [_digest(key) for key in keys]

    @property
    def required(self) -> bool:
        return bool(self._digests)

    def check(self, key: str | None) -> None:
        if not self.required:
            return
        if not key:
            raise MissingKeyError("this server needs an API key, as in Authorization: Bearer KEY")
        # Digests have one length, and every one is compared, so the time taken tells nothing.
        given = _digest(key)
        if not sum(hmac.compare_digest(given, digest) for digest in self._digests):
            raise WrongKeyError("the API key is not valid")


def key_in(headers: Mapping[str, str]) -> str | None:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else headers.get("x-api-key")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()
