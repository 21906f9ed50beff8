import http.server
import json
import os
import subprocess
import sys
import threading

import pytest

from tests.families.hub_server import FIRST, OPEN, SECOND, Hub


@pytest.fixture
def hub(tiny_model, tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        files = {path.name: path.read_bytes() for path in tiny_model("t5").iterdir()}
        files |= {"pytorch_model.bin": b"twice", "tf_model.h5": b"thrice"}
        server.commits = {FIRST: files, SECOND: dict(files)}
        server.commits[SECOND]["model.safetensors"] += b" "
        server.refs, server.fetched = {"main": FIRST, "v2": SECOND}, []
        server.failing, server.moves_after, server.asked = set(), {}, []
        server.is_mirror = False

        def open_model(model="org/model", **more):
            """In a process of its own, since the hub's library reads its settings on import."""
            endpoint = f"http://127.0.0.1:{server.server_port}"
            own = {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path), "no_proxy": "*"}
            others = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
            command = [sys.executable, "-c", OPEN, model]
            return json.loads(subprocess.check_output(command, env=others | own | more, timeout=90))

        server.open = open_model
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
