"""A loopback relay that holds a stream part of the way through, however fast the model is."""

import contextlib
import re
import socket
import socketserver
import threading

# The end of the first event that holds text, in our own API or in OpenAI's.
_FIRST_TEXT = re.compile(rb'"(?:delta|content)":"[^"].*?\n\n')


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream_url):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream = ("127.0.0.1", int(upstream_url.rpartition(":")[2]))
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.holds_next = False
        self.held = None  # the browser's socket
        self.released = threading.Event()
        self.hung_up = threading.Event()  # the browser closed the stream that was being held

    def hold_next_stream(self):
        self.holds_next, self.held = True, None
        self.released, self.hung_up = threading.Event(), threading.Event()

    def cut(self):
        self.held.shutdown(socket.SHUT_RDWR)


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(self.server.upstream) as server:
            threading.Thread(target=self._pass_replies, args=[server], daemon=True).start()
            with contextlib.suppress(OSError):
                while data := self.request.recv(1 << 16):
                    server.sendall(data)
            if self.server.held is self.request:
                self.server.hung_up.set()
            server.shutdown(socket.SHUT_RDWR)

    def _pass_replies(self, server):
        relay = self.server
        with contextlib.suppress(OSError):
            while data := server.recv(1 << 16):
                if relay.holds_next and (text := _FIRST_TEXT.search(data)):
                    relay.holds_next, relay.held, released = False, self.request, relay.released
                    self.request.sendall(data[: text.end()])
                    released.wait()
                    data = data[text.end() :]
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def relaying(upstream_url):
    with Relay(upstream_url) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield relay
        finally:
            relay.released.set()
            relay.shutdown()
