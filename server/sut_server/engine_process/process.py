"""Starts the engine's process. This module imports little, so that it can do so early."""

import contextlib
import socket
import subprocess
import sys


class EngineProcess:
    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair()
        command = [sys.executable, "-P", "-m", "sut_server.engine_process.worker"]
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.callback(self.socket.close)
            # -P keeps the working directory off the import path. A session of its own keeps
            # the terminal's Ctrl-C for the server, which lets running requests finish.
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
            on_failure.pop_all()

    def kill(self) -> int:
        self._process.kill()
        return self._process.wait()
