"""The container's health check: exits 0 if the server on SUT_PORT is ready."""

import http.client
import os
import sys


def main() -> int:
    connection = http.client.HTTPConnection(
        "127.0.0.1", int(os.environ.get("SUT_PORT", "8000")), timeout=4
    )
    try:
        connection.request("GET", "/ready")
        return int(connection.getresponse().status != 200)
    except (OSError, http.client.HTTPException):
        return 1


if __name__ == "__main__":
    sys.exit(main())
