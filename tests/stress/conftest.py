import resource

import psutil
import pytest

from tests.server.running import serving


@pytest.fixture(scope="package")
def capped_server():
    """A server with the default limits, each of whose processes may allocate only 1 GiB."""
    with serving("en-de", "stories", "--device", "cpu") as server:
        for pid in (server.process.pid, server.engine_pid):
            psutil.Process(pid).rlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        yield server
        assert server.metric("sut_engine_restarts_total") == 0
        assert "Traceback" not in server.log
