"""A client as the config file names it. Only its key's digest is kept, and no error shows it."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any, Literal

from sut_runtime.errors import InvalidValueError
from sut_runtime.records import Record, build, option

NO_CLIENT = "none"  # the metrics' `client` label for a request that no named client sent
KEY_RULE = "must be ASCII with no spaces, so that a header can carry it"

Priority = Literal["interactive", "batch"]

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")
_DIGEST = re.compile(r"[0-9a-fA-F]{64}")


class _Fields(Record):
    key: Any = None  # these two are checked by hand, since pydantic's errors quote the value
    key_sha256: Any = None
    priority: Priority = "interactive"
    macs_per_minute: float | None = option(None, ge=1)


class Client(Record):
    name: str
    key_digest: bytes = option(repr=False)
    priority: Priority = "interactive"  # the default for its requests, and the highest allowed
    macs_per_minute: float | None = None


def is_valid_key(key: str) -> bool:
    return bool(key) and key.isascii() and key.isprintable() and " " not in key


def key_digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()


def read_clients(tables: object) -> tuple[Client, ...]:
    if not isinstance(tables, Mapping):
        raise InvalidValueError("clients must be tables, as in [clients.support]", "clients")
    by_digest: dict[bytes, Client] = {}
    for name, table in tables.items():
        client = _read_client(name, table)
        if (other := by_digest.setdefault(client.key_digest, client)) is not client:
            raise InvalidValueError(f"clients {other.name} and {name} have the same key", "clients")
    return tuple(by_digest.values())


def _read_client(name: str, table: object) -> Client:
    if not isinstance(table, Mapping):
        raise InvalidValueError(
            "each of clients must be a table, as in [clients.support], with a key in it", "clients"
        )
    if not _NAME.fullmatch(name) or name == NO_CLIENT:
        raise InvalidValueError(
            "a client's name has up to 64 letters, digits and _.@- and is not "
            f"'{NO_CLIENT}'; not {name[:80]!a}",
            "clients",
        )
    try:
        fields = build(_Fields, table)
        digest = _digest_in(fields)
    except InvalidValueError as error:
        raise InvalidValueError(f"[clients.{name}]: {error}", "clients") from None
    return Client(
        name=name,
        key_digest=digest,
        priority=fields.priority,
        macs_per_minute=fields.macs_per_minute,
    )


def _digest_in(fields: _Fields) -> bytes:
    if (fields.key is None) == (fields.key_sha256 is None):
        raise InvalidValueError("give either key or key_sha256")
    if fields.key is None:
        if not (isinstance(fields.key_sha256, str) and _DIGEST.fullmatch(fields.key_sha256)):
            raise InvalidValueError("key_sha256 must be a string of 64 hexadecimal digits")
        return bytes.fromhex(fields.key_sha256)
    if not isinstance(fields.key, str) or not fields.key:
        raise InvalidValueError("key must be a string that is not empty")
    if not is_valid_key(fields.key):
        raise InvalidValueError(f"key {KEY_RULE}")
    return key_digest(fields.key)
