"""No client waits where the server cannot see it."""

import asyncio
import contextlib
import os
import signal
import socket
import time

import uvloop

from sut_server.http.listener import Acceptor, listen


def test_every_waiting_connection_is_taken_in_the_same_turn_of_the_loop():
    turns, taken_in = [0], []

    class Recorder(asyncio.Protocol):
        def connection_made(self, transport):
            taken_in.append(turns[0])
            transport.close()

    async def main():
        with listen("127.0.0.1", 0, 30) as listener, contextlib.ExitStack() as clients:
            for _ in range(32):
                clients.enter_context(socket.create_connection(listener.getsockname()))
            acceptor = Acceptor(listener, lambda state: Recorder())
            while len(taken_in) < 32:
                turns[0] += 1
                await asyncio.sleep(0)
            acceptor.close()

    uvloop.run(asyncio.wait_for(main(), 60))
    assert len(set(taken_in)) == 1


def test_a_requests_latency_counts_its_wait_in_the_listen_queue(server):
    def total_s():
        return server.metric("sut_latency_seconds_sum", priority="interactive")

    before = total_s()
    os.kill(server.process.pid, signal.SIGSTOP)
    try:
        connection = server.send("translate", text="Go.")
        time.sleep(0.2)  # the wait that is to be counted
    finally:
        os.kill(server.process.pid, signal.SIGCONT)
    with connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert total_s() - before >= 0.19
