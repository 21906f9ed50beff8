"""Requests that go on in the background while a test does something else."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor


@contextlib.contextmanager
def repeating(*works):
    """Call each function again and again in its own thread. Any error is raised at the end."""
    stop = threading.Event()

    def repeat(work):
        work()
        while not stop.wait(0.05):
            work()

    with ThreadPoolExecutor(len(works)) as pool:
        futures = [pool.submit(repeat, work) for work in works]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()


def staying_healthy(server):
    """Fail unless /health keeps answering with 200."""
    return repeating(lambda: server.http.get("/health").raise_for_status())
