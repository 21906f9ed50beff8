"""Requests generated from the OpenAPI document, valid and not."""

import os
import subprocess
import sys
from pathlib import Path

CHECKS = [
    "not_a_server_error",
    *(f"{n}_conformance" for n in ("status_code", "content_type", "response_schema")),
]
# The least deadlines rightly end in 504.
CONFIG = "[checks.not_a_server_error]\nexpected-statuses = ['2xx', '4xx', '504']\n"


def test_schemathesis_finds_no_server_error_and_no_reply_outside_the_schema(server, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += [
        f"--checks={','.join(CHECKS)}",
        "--phases=examples,fuzzing",
        "--seed=1",
        "--max-examples=30",
    ]
    command += ["--no-shrink", "--suppress-health-check=all"]
    before, environment = (
        server.metric("sut_requests_total", outcome="ok"),
        os.environ | {"no_proxy": "*"},
    )
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    assert server.metric("sut_requests_total", outcome="ok") > before + 10
    assert server.metric("sut_requests_total", outcome="error") == 0
