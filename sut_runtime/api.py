"""The Python interface: a model that runs in the caller's process."""

import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, Literal, overload

from sut_runtime.checkpoints.cascade_folder import open_model
from sut_runtime.engine.options import EngineOptions
from sut_runtime.jobs import pivot
from sut_runtime.jobs.chat import Conversation, choose_chat_model
from sut_runtime.jobs.job import Job
from sut_runtime.jobs.languages import Group, readable_texts, sort_by_language
from sut_runtime.records import build, build_dataclass
from sut_runtime.registry.catalogue import serve
from sut_runtime.registry.routing import choose_route
from sut_runtime.registry.served import Served
from sut_runtime.running import Engines, JobRunner, start_engines
from sut_runtime.schema.files import FileReply, FileRequest
from sut_runtime.schema.replies import Delta, Reply
from sut_runtime.schema.requests import GenerateRequest, Request, ScoreRequest, TranslateRequest

Stream = Generator[Delta | Reply, None, None]
Progress = Callable[[float], object]
Texts = str | list[str]
Messages = list[dict[str, Any]]


def load(model: str | Path, **options: Any) -> "Model":
    """Load a bundled model by name, a model folder, or a Hugging Face repository.

    The options are `device`, `backend`, `dtype`, `threads`, `max_batch`, `cache_tokens`,
    `cache_bytes`, `input_budget` and `cuda_graphs`, as for `sut serve`.
    """
    folder, engine_options = open_model(model), build_dataclass(EngineOptions, options)
    served = serve(folder, engine_options)
    return Model([served], start_engines([served], engine_options))


class Model:
    """Made by `load`. Its methods take the fields of the HTTP routes and return their replies.

    With `stream=True` they return a generator of deltas and then the reply; closing it aborts the
    request. Calls from several threads share one batch.
    """

    def __init__(self, served: list[Served], engines: Engines) -> None:
        """With several models, a request is routed among them as on a server."""
        self._served, self._engines, self._runner = served, engines, JobRunner(engines)

    @overload
    def translate(self, text: Texts, *, stream: Literal[True], **fields: Any) -> Stream: ...
    @overload
    def translate(self, text: Texts, *, stream: Literal[False] = False, **fields: Any) -> Reply: ...
    def translate(self, text: Texts, *, stream: bool = False, **fields: Any) -> Reply | Stream:
        job = self._job(TranslateRequest, text=text, stream=stream, **fields)
        return self._stream(job) if stream else self._reply(job)

    def translate_file(
        self, content: bytes, name: str, *, progress: Progress | None = None, **fields: Any
    ) -> FileReply:
        """The suffix of `name` gives the format. `progress` is told the share that is done."""
        own = FileRequest.of(content, name, fields)
        job = self._planned(own.request)
        passages, done = [passage for text in job.passages for passage in text], 0
        for _ in self._runner.run(job, deltas=progress is not None):
            while done < len(passages) and passages[done].done:
                done += 1
            if progress is not None and passages:
                progress(done / len(passages))
        return own.reply(job.reply())

    @overload
    def generate(self, prompt: Texts, *, stream: Literal[True], **fields: Any) -> Stream: ...
    @overload
    def generate(
        self, prompt: Texts, *, stream: Literal[False] = False, **fields: Any
    ) -> Reply: ...
    def generate(self, prompt: Texts, *, stream: bool = False, **fields: Any) -> Reply | Stream:
        job = self._job(GenerateRequest, prompt=prompt, stream=stream, **fields)
        return self._stream(job) if stream else self._reply(job)

    @overload
    def chat(self, messages: Messages, *, stream: Literal[True], **fields: Any) -> Stream: ...
    @overload
    def chat(
        self, messages: Messages, *, stream: Literal[False] = False, **fields: Any
    ) -> Reply: ...
    def chat(self, messages: Messages, *, stream: bool = False, **fields: Any) -> Reply | Stream:
        """As `generate`, on the prompt that the chat template makes of OpenAI's messages."""
        own = {name: fields.pop(name) for name in Conversation.model_fields if name in fields}
        conversation = build(Conversation, {"messages": messages, **own})
        request = build(GenerateRequest, {"stream": stream, **fields, "prompt": ""})
        prompt = conversation.prompt(choose_chat_model(self._served, request.model))
        (leg,) = choose_route(self._served, request)
        job = Job(leg, request.model_copy(update={"prompt": prompt}))
        return self._stream(job) if stream else self._reply(job)

    def score(self, **fields: Any) -> Reply:
        return self._reply(self._job(ScoreRequest, **fields))

    def _job(self, kind: type[Request], /, **fields: Any) -> Job:
        return self._planned(build(kind, fields))

    def _planned(self, request: Request) -> Job:
        """The job that writes the reply. Any jobs that must come before it have run by then."""
        arrived_at = time.monotonic()
        sorting = sort_by_language(self._served, request, readable_texts(request))
        others = (self._routed(group, arrived_at) for group in sorting.others)
        finished = [(other, self._reply(other)) for other in others]
        job = self._routed(sorting.main, arrived_at)
        sorting.complete(job, finished)
        return job

    def _routed(self, group: Group, arrived_at: float) -> Job:
        request, (*first_legs, leg) = group.request, group.route
        if not first_legs:
            return Job(leg, request, arrived_at=arrived_at)
        first = Job(first_legs[0], pivot.first_request(request), arrived_at=arrived_at)
        reply = self._reply(first)
        job = Job(leg, pivot.second_request(request, reply), arrived_at=arrived_at)
        job.follow(first, reply)
        return job

    def _reply(self, job: Job) -> Reply:
        return self._runner.finish(job).reply()

    def _stream(self, job: Job) -> Stream:
        yield from self._runner.run(job, deltas=True)
        yield job.reply()
