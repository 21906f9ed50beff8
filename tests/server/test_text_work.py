"""Work on text in the server's process: who gives way, and what a request leaves behind."""

import asyncio
import contextlib
import functools
import gc
import io
import threading
import time
import weakref
from collections import Counter
from concurrent.futures import CancelledError, Future

import docx as python_docx
import httpx

from sut_runtime.engine.messages import Output, Update
from sut_runtime.formats import catalogue
from sut_runtime.formats.document import Document
from sut_runtime.formats.docx import parser as docx
from sut_runtime.formats.html import flows as documents_html
from sut_runtime.formats.markdown import parser as markdown
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.jobs.dispatch import Dispatcher, Ticket
from sut_runtime.jobs.job import Job
from sut_runtime.registry.routing import Leg
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.segmentation.glossary import Glossary
from sut_runtime.text import language_id
from sut_runtime.translation.clause import ClausePart
from sut_server.engine_process.process import EngineProcess
from sut_server.http.app import create_app
from sut_server.http.context import RequestContext
from sut_server.service import workers
from sut_server.service.service import Service
from sut_server.settings import Settings
from tests.documents.fake import plan_job, served
from tests.families import tiny


async def as_batch(size, function):
    workers.standing.set(workers.Standing(low_priority=True))
    return await workers.work(size, function)


def test_batch_text_waits_for_an_interactive_request_but_not_for_ever(monkeypatch):
    async def main():
        loop_thread = threading.current_thread()
        assert await asyncio.create_task(as_batch(1000, threading.current_thread)) is loop_thread
        with monkeypatch.context() as patch:
            patch.setattr("sut_runtime.engine.priority._HEAD_START_S", 1000)
            with workers.traffic.counting(low_priority=False):
                large = asyncio.create_task(as_batch(10**6, lambda: "large"))
                await asyncio.sleep(0.1)
                assert await workers.work(10**6, lambda: "interactive") == "interactive"
                assert not large.done()
            assert await large == "large"
        with workers.traffic.counting(low_priority=False):
            thread = await asyncio.create_task(as_batch(1000, threading.current_thread))
            assert thread is not loop_thread
        await asyncio.sleep(0)

    monkeypatch.setattr(workers, "traffic", type(workers.traffic)())
    asyncio.run(main())


def test_a_job_that_is_paused_in_its_reply_holds_up_no_other():
    def job(bounds):
        return plan_job(Leg(served(), "en", "de"), TranslateRequest(text=""), bounds=bounds)

    armed, paused, go_on = threading.Event(), threading.Event(), threading.Event()
    slow = job(Bounds(abandoned=lambda: armed.is_set() and not (paused.set() or go_on.wait(60))))
    armed.set()
    threads = [threading.Thread(target=own.reply) for own in (slow, job(Bounds()))]
    threads[0].start()
    paused.wait(60)
    threads[1].start()
    threads[1].join(20)
    held_up = threads[1].is_alive()
    go_on.set()
    assert not held_up


@contextlib.asynccontextmanager
async def served_in_this_process(*more_models):
    service = Service(Settings(models=["en-de", *more_models]))
    supervision = asyncio.create_task(service.supervisor.run(EngineProcess()))
    await service.supervisor.first_ready.wait()
    transport = httpx.ASGITransport(create_app(service))
    async with httpx.AsyncClient(transport=transport, base_url="http://test") as http:
        yield http
    supervision.cancel()


def test_no_format_is_parsed_and_no_identifier_is_loaded_on_the_event_loop(monkeypatch):
    threads = {}

    def watch(module, name, wrap=lambda function: function):
        function = getattr(module, name)

        def watched(*arguments):
            threads.setdefault(name, set()).add(threading.current_thread())
            return function(*arguments)

        monkeypatch.setattr(module, name, wrap(watched))

    async def main():
        async with served_in_this_process() as http:
            for fields in (
                {"text": "Go.", "format": "markdown"},
                {"text": "Go.", "format": "markdown", "stream": True},
                {"text": "Go.", "format": "html", "priority": "batch"},
                {"text": "Go.", "source": "auto"},
            ):
                assert (await http.post("/v1/translate", json=fields)).is_success
            upload = {"file": ("a.md", "Go.")}
            assert (await http.post("/v1/translate/file", files=upload)).is_success

    watch(markdown, "parse")
    watch(markdown, "write_inline")
    watch(documents_html, "tokenize")
    watch(language_id, "_load", functools.cache)
    asyncio.run(main())
    assert threads.keys() == {"parse", "write_inline", "tokenize", "_load"}
    assert threading.current_thread() not in set().union(*threads.values())


def test_a_parser_stops_when_its_caller_has_gone(monkeypatch):
    async def abandon(http, module, name, content):
        parse, outcome = module.parse, Future()
        begun, gone = threading.Event(), threading.Event()

        def parse_once_the_caller_has_gone(*arguments):
            begun.set()
            gone.wait(60)
            try:
                outcome.set_result(parse(*arguments))
            except CancelledError:
                outcome.set_result("stopped")
                raise

        monkeypatch.setattr(module, "parse", parse_once_the_caller_has_gone)
        sent = asyncio.create_task(http.post("/v1/translate/file", files={"file": (name, content)}))
        await asyncio.to_thread(begun.wait, 60)
        sent.cancel()
        await asyncio.wait([sent])
        gone.set()
        return await asyncio.to_thread(outcome.result, 60)

    async def main():
        word, file = python_docx.Document(), io.BytesIO()
        for _ in range(200):
            word.add_paragraph("Go.")
        word.save(file)
        async with served_in_this_process() as http:
            assert await abandon(http, docx, "a.docx", file.getvalue()) == "stopped"
            assert await abandon(http, catalogue, "a.md", "Go.\n\n" * 200) == "stopped"

    asyncio.run(main())


def test_other_requests_get_turns_while_many_outputs_are_checked(monkeypatch):
    turn, delivered_in, deliver = 0, [], Dispatcher.deliver

    def noting(dispatcher, updates):
        delivered_in.extend([turn] * len(updates))
        deliver(dispatcher, updates)

    async def main():
        nonlocal turn
        async with served_in_this_process() as http:
            request = asyncio.create_task(http.post("/v1/translate", json={"text": ["Go."] * 64}))
            while not request.done():
                turn += 1
                await asyncio.sleep(0)

    monkeypatch.setattr(Dispatcher, "deliver", noting)
    monkeypatch.setattr("sut_server.engine_process.supervisor._LONGEST_TURN_S", -1)
    asyncio.run(main())
    assert len(delivered_in) >= 64
    assert max(Counter(delivered_in).values()) <= 8


def test_a_file_that_is_refused_half_parsed_is_freed_without_a_collection():
    def documents():
        return sum(type(own) is Document for own in gc.get_objects())

    async def main():
        async with served_in_this_process() as http:
            gc.collect()
            gc.disable()
            before, upload = documents(), {"file": ("a.xlf", "<a><b/>")}
            assert (await http.post("/v1/translate/file", files=upload)).status_code == 400
            assert documents() == before

    try:
        asyncio.run(main())
    finally:
        gc.enable()


def test_an_answered_request_is_freed_without_a_collection():
    async def main():
        async with served_in_this_process() as http:
            gc.collect()
            gc.disable()
            for fields in ({}, {"stream": True}, {"priority": "batch"}, {"format": "html"}):
                assert (await http.post("/v1/translate", json={"text": "Go."} | fields)).is_success
            await asyncio.sleep(0.05)
            left = [own for own in gc.get_objects() if type(own) in (Job, RequestContext)]
        return [own for own in left if own.arrived_at > began]

    began = time.monotonic()
    try:
        assert asyncio.run(main()) == []
    finally:
        gc.enable()


def test_a_pivots_second_glossary_is_not_indexed_on_the_event_loop(tmp_path, monkeypatch):
    threads, second_glossary = [], Glossary.of_translations

    def watched(glossary):
        threads.append(threading.current_thread())
        return second_glossary(glossary)

    async def main():
        async with served_in_this_process(str(tiny.marian(tmp_path / "it-en", "it", "en"))) as http:
            fields = {"text": "dog", "source": "it", "target": "de", "max_tokens": 2}
            fields["glossary"] = {f"term{n}": f"Wort{n}" for n in range(1000)}
            assert (await http.post("/v1/translate", json=fields)).is_success

    monkeypatch.setattr(Glossary, "of_translations", watched)
    asyncio.run(main())
    assert threads
    assert threading.current_thread() not in threads


def test_a_job_that_fails_while_checking_an_output_is_not_kept(monkeypatch):
    job = plan_job(Leg(served(), "en", "de"), TranslateRequest(text="Go home."))
    dispatcher, (sequence,) = Dispatcher(lambda *_: None, lambda _: None), job.sequences
    dispatcher.submit(ticket := Ticket(job))
    monkeypatch.setattr(ClausePart, "retry", lambda _: 1 / 0)
    output = Output([9, 2], [0.0, 0.0], [1, 1])
    dispatcher.deliver([Update(sequence.id, output, True, [1] * 4, 0, 0)])
    assert isinstance(ticket.error, ZeroDivisionError)
    kept = weakref.ref(ticket)
    del ticket
    gc.collect()
    assert kept() is None
