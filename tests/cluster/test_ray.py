"""Ray Serve, in namespaces of its own: only loopback, and no process outlives the test."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "--pid",
    "--mount-proc",
    "--fork",
    "--kill-child",
]
REQUESTS = [
    ("translate", {"text": ["Where is the station?", "Ask @ann.\n"], "halting_threshold": 0.5}),
    ("generate", {"prompt": "Once", "seed": 1, "max_tokens": 20}),
]


@pytest.mark.slow
def test_two_replicas_answer_as_one_server_reload_and_outlive_the_loss_of_one(server, tmp_path):
    if subprocess.run([*ISOLATED, "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs permission to make a network namespace")
    expected = [(route, fields, server.post(route, **fields)) for route, fields in REQUESTS]
    program = [sys.executable, "-m", "tests.cluster.two_replicas"]
    done = subprocess.run(
        [*ISOLATED, *program, json.dumps(expected), tmp_path],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0"},
        capture_output=True,
        text=True,
        timeout=420,
        check=False,
    )
    assert "all held" in done.stdout, done.stderr[-6000:]
