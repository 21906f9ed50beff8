"""The `sut` command, as tests run it."""

import contextlib
import os
import subprocess
import threading

from tests.server.running import SUT


def with_small_model(arguments):
    """The default translator is large, and a download, so tests use the bundled one."""
    words = list(map(str, arguments))
    if words[:1] == ["translate"] and "--model" not in words:
        words += ["--model", "en-de"]
    return words


def sut(*arguments, stdin=b""):
    command = [*SUT, *with_small_model(arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, timeout=300, check=False)


def succeeds(*arguments, stdin=b""):
    done = sut(*arguments, stdin=stdin)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def fails(*arguments, stdin=b""):
    """The error's one line."""
    done = sut(*arguments, stdin=stdin)
    *before, last = done.stderr.decode().splitlines()
    assert done.returncode != 0
    assert last.startswith("sut: error: ")
    assert all(" backend on " in line for line in before), before
    return last


def refusal(run, *arguments):
    """As `fails`, but in this process, through the fixture `run`. That saves importing torch."""
    status, _, errors = run(*arguments)
    assert status != 0
    last = errors.splitlines()[-1]
    assert last.startswith("sut: error: ")
    return last


def on_a_terminal(command, stdin=b""):
    """The command's output, and all that it showed on a terminal that is its standard error."""
    screen, terminal = os.openpty()
    shown = bytearray()

    def watch():
        with contextlib.suppress(OSError):  # reading fails once nobody holds the terminal
            while chunk := os.read(screen, 1 << 16):
                shown.extend(chunk)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    options = {"input": stdin, "env": os.environ | {"TERM": "xterm"}, "timeout": 120}
    output = subprocess.check_output(command, stderr=terminal, **options)
    os.close(terminal)
    watcher.join()
    os.close(screen)
    return output, shown
