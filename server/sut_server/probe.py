"""The container's health check: exits 0 if the server on this machine is ready."""

import contextlib
import http.client
import os
import sys
from pathlib import Path

from sut_runtime.errors import SutError
from sut_server.config_file import read_config_file


def _port() -> int:
    if port := os.environ.get("SUT_PORT"):
        return int(port)
    with contextlib.suppress(KeyError, SutError):  # a running server outlives a bad file
        if isinstance(in_file := read_config_file(Path(os.environ["SUT_CONFIG"]))["port"], int):
            return in_file
    return 8000


def main() -> int:
    connection = http.client.HTTPConnection("127.0.0.1", _port(), timeout=4)
    try:
        connection.request("GET", "/ready")
        return int(connection.getresponse().status != 200)
    except (OSError, http.client.HTTPException):
        return 1


if __name__ == "__main__":
    sys.exit(main())
