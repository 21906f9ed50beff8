import os
import subprocess
from pathlib import Path

from tests.server.running import KEY
from tests.tools import tool


def test_the_javascript_client(strict_server):
    command = [*tool("node"), "--test", Path(__file__).with_name("client.test.mjs")]
    environment = os.environ | {"SERVER_URL": strict_server.url, "SERVER_KEY": KEY}
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=120, check=False
    )
    assert done.returncode == 0, done.stdout
    assert "pass 7" in done.stdout
    strict_server.wait_until_idle()
