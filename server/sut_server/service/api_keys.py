"""API keys, and whose they are."""

import hmac
import os
from collections.abc import Iterable, Mapping

from sut_runtime.errors import SutError
from sut_runtime.text.decoding import read_lines
from sut_server.clients import KEY_RULE, NO_CLIENT, Client, is_valid_key, key_digest

KEYS_VARIABLE = "SUT_API_KEYS"
ANYONE = Client(name=NO_CLIENT, key_digest=b"")  # the client of every request if no key is needed


class MissingKeyError(SutError):
    """A request has no key, and the server wants one."""


class WrongKeyError(SutError):
    """A request's key is none of the server's."""


class Keys:
    def __init__(
        self, file: str | None, clients: Iterable[Client] = (), *, required: bool = False
    ) -> None:
        """Collect the keys from the environment, from `file` and from the named clients.

        With none, every request is let in, unless a key is `required`.
        """
        variable = os.environ.get(KEYS_VARIABLE, "")
        keys = variable.replace(",", " ").split()
        if variable and not keys:
            raise SutError(f"{KEYS_VARIABLE} is set, but holds no key")
        if file is not None:
            lines = (line.strip() for line in read_lines(file))
            if not (listed := [line for line in lines if line and not line.startswith("#")]):
                raise SutError(f"{file} holds no key; put one on each line")
            keys += listed
        if not all(map(is_valid_key, keys)):
            raise SutError(f"an API key {KEY_RULE}")
        plain = [Client(name=NO_CLIENT, key_digest=key_digest(key)) for key in keys]
        # A named client wins over a plain key, so that a reload can give a key a name.
        self._clients = list({client.key_digest: client for client in (*plain, *clients)}.values())
        self.required = required or bool(self._clients)

    def __len__(self) -> int:
        return len(self._clients)

    def check(self, key: str | None) -> Client:
        if not self.required:
            return ANYONE
        if not key:
            raise MissingKeyError("this server needs an API key, as in Authorization: Bearer KEY")
        # Digests have one length, and every one is compared, so the time taken tells nothing.
        given = key_digest(key)
        found = [c for c in self._clients if hmac.compare_digest(given, c.key_digest)]
        if not found:
            raise WrongKeyError("the API key is not valid")
        return found[0]


def key_in(headers: Mapping[str, str]) -> str | None:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else headers.get("x-api-key")
