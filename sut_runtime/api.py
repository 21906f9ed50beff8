"""The Python interface: a model that runs in the caller's process."""

import contextlib
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, Literal, overload

from sut_runtime.checkpoints.cascade_folder import AnyFolder, open_model, with_draft
from sut_runtime.engine.options import EngineOptions
from sut_runtime.generation.chat import chat_prompt, choose_chat_model
from sut_runtime.generation.tool_use import ToolUse
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.pipeline.plan import JobChain
from sut_runtime.pipeline.resolve import Submission, resolve
from sut_runtime.records import build, build_dataclass
from sut_runtime.registry.catalogue import serve
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import Served
from sut_runtime.running import Engines, JobRunner, start_engines
from sut_runtime.schema.conversation import Conversation
from sut_runtime.schema.files import FileReply, FileRequest
from sut_runtime.schema.replies import Delta, Reply
from sut_runtime.schema.requests import GenerateRequest, ScoreRequest, TranslateRequest

Stream = Generator[Delta | Reply, None, None]
Progress = Callable[[float], object]
Texts = str | list[str]
Messages = list[dict[str, Any]]


def load(model: str | Path, *, draft: str | Path | None = None, **options: Any) -> "Model":
    """Load a bundled model by name, a model folder, or a Hugging Face repository.

    `draft` is a smaller model with the same vocabulary, which proposes tokens.
    The options are `device`, `backend`, `dtype`, `threads`, `max_batch`, `cache_tokens`,
    `cache_bytes`, `input_budget` and `cuda_graphs`, as for `sut serve`.
    """
    folder = with_draft(open_model(model), draft)
    return start_model([folder], build_dataclass(EngineOptions, options))


def start_model(folders: list[AnyFolder], options: EngineOptions) -> "Model":
    served = [serve(folder, options) for folder in folders]
    return Model(served, start_engines(served, options))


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
        request = build(TranslateRequest, {**fields, "text": text, "stream": stream})
        return self._answer(Submission(request), stream=stream)

    def translate_file(
        self, content: bytes, name: str, *, progress: Progress | None = None, **fields: Any
    ) -> FileReply:
        """The suffix of `name` gives the format. `progress` is told the share that is done."""
        upload = FileRequest.of(content, name, fields)
        chain = self._plan(Submission.of_file(upload))
        for _ in self._runner.run(job := chain.jobs[-1], deltas=progress is not None):
            if progress is not None:
                progress(job.finished_share)
        return upload.reply(chain.reply())

    @overload
    def generate(self, prompt: Texts, *, stream: Literal[True], **fields: Any) -> Stream: ...
    @overload
    def generate(
        self, prompt: Texts, *, stream: Literal[False] = False, **fields: Any
    ) -> Reply: ...
    def generate(self, prompt: Texts, *, stream: bool = False, **fields: Any) -> Reply | Stream:
        request = build(GenerateRequest, {**fields, "prompt": prompt, "stream": stream})
        return self._answer(Submission(request), stream=stream)

    @overload
    def chat(self, messages: Messages, *, stream: Literal[True], **fields: Any) -> Stream: ...
    @overload
    def chat(
        self, messages: Messages, *, stream: Literal[False] = False, **fields: Any
    ) -> Reply: ...
    def chat(self, messages: Messages, *, stream: bool = False, **fields: Any) -> Reply | Stream:
        """As `generate`, on the prompt that the chat template makes of OpenAI's messages.

        With `tools`, a result or a delta may also have `tool_calls`, in OpenAI's shape.
        """
        given = {name: fields.pop(name) for name in Conversation.model_fields if name in fields}
        conversation = build(Conversation, {"messages": messages, **given})
        request = build(GenerateRequest, {"stream": stream, **fields, "prompt": ""})
        model = choose_chat_model(self._served, request.model)
        prompt, tools = chat_prompt(model, conversation), ToolUse(model, conversation, request)
        chain = self._plan(
            Submission(request, Leg(model), prompts=[prompt], is_chat=True, grammar=tools.grammar)
        )
        if stream:
            return self._chat_stream(chain, tools)
        reply = self._reply(chain)
        for index, result in enumerate(reply["results"]):
            tools.finish(index, result)
        return reply

    def score(self, **fields: Any) -> Reply:
        return self._reply(self._plan(Submission(build(ScoreRequest, fields))))

    def _answer(self, submission: Submission, *, stream: bool) -> Reply | Stream:
        chain = self._plan(submission)
        return self._stream(chain) if stream else self._reply(chain)

    def _plan(self, submission: Submission) -> JobChain:
        """Go as far as planning the job that writes the reply. Any jobs before it have run."""
        arrived_at, bounds = time.monotonic(), Bounds()
        chain = JobChain(resolve(self._served, submission, bounds), bounds, arrived_at)
        job = chain.plan_next()
        while chain.has_next:
            self._runner.finish(job)
            job = chain.plan_next()
        return chain

    def _reply(self, chain: JobChain) -> Reply:
        self._runner.finish(chain.jobs[-1])
        return chain.reply()

    def _stream(self, chain: JobChain) -> Stream:
        yield from self._runner.run(chain.jobs[-1], deltas=True)
        yield chain.reply()

    def _chat_stream(self, chain: JobChain, tools: ToolUse) -> Stream:
        with contextlib.closing(self._runner.run(chain.jobs[-1], deltas=True)) as deltas:
            for delta in deltas:
                yield from tools.read(delta)
        reply = chain.reply()
        for index, result in enumerate(reply["results"]):
            if held := tools.finish(index, result):
                yield Delta(index=index, delta=held)
        yield reply
