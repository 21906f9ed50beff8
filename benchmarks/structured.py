"""What a JSON schema does to SmolLM2's replies and to their speed, through HTTP."""

import json
import statistics
import time
from typing import Any

import jsonschema

from benchmarks.schemas import TASKS, Schema
from benchmarks.timing import THREADS, machine, markdown, settle
from sut_server.bench.targets import OverHttp, started_server

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SAMPLES, _MAX_TOKENS = 10, 512
_TIMED_TOKENS, _ROUNDS = 64, 21
# Nothing here is forced, and the output cannot end soon, so every token pays for a mask.
_UNFORCED: list[tuple[str, Schema]] = [
    ("Tell a long story.", {"type": "array", "items": {"type": "string"}, "minItems": 50})
] * _ROUNDS

Fields = dict[str, Any]


def run() -> dict[str, str]:
    with started_server(MODEL, {"dtype": "int8", "device": "cpu", "threads": THREADS}) as server:
        replies = [_validity(server, constrained=constrained) for constrained in (True, False)]
        speeds = [
            _speed(server, "The 20 schemas", TASKS, 1),
            _speed(server, "A list of strings", _UNFORCED, 1),
            _speed(server, "A list of strings", _UNFORCED[:15], 16),
        ]
    headings = ["Schema", "At once", "With it, ms a token", "Without", "Ratio"]
    return {
        "structured-replies": markdown(["Schema", "Replies", "End with `stop`", "Valid"], replies),
        "structured-speed": f"{markdown(headings, speeds)}\n\n{machine()}",
    }


def _ask(server: OverHttp, task: str, schema: Schema, *, constrained: bool, **more: Any) -> Fields:
    content = f"{task}\n\nAnswer in JSON that fits this schema: {json.dumps(schema)}"
    fields: Fields = {"messages": [{"role": "user", "content": content}], "temperature": 1, **more}
    if constrained:
        fields["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    return dict(server.send("chat/completions", fields).reply)


def _validity(server: OverHttp, *, constrained: bool) -> list[str]:
    stopped = valid = 0
    for seed, (task, schema) in enumerate(TASKS):
        sampling = {"n": _SAMPLES, "seed": seed, "max_tokens": _MAX_TOKENS}
        for choice in _ask(server, task, schema, constrained=constrained, **sampling)["choices"]:
            if choice["finish_reason"] == "stop":
                stopped += 1
                valid += _is_valid(choice["message"]["content"], schema)
    name = "in the prompt, and enforced" if constrained else "only in the prompt"
    return [name, str(_SAMPLES * len(TASKS)), str(stopped), str(valid)]


def _is_valid(text: str, schema: Schema) -> bool:
    try:
        jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker())
    except (ValueError, jsonschema.ValidationError):
        return False
    return True


def _speed(server: OverHttp, name: str, tasks: list[tuple[str, Schema]], count: int) -> list[str]:
    """Time each task with its schema, and then for as many tokens with none. Both have no draft."""

    def token_s(task: str, schema: Schema, **fields: Any) -> tuple[float, int]:
        settle()
        began = time.perf_counter()
        reply = _ask(server, task, schema, n=count, draft=False, **fields)
        tokens = reply["usage"]["completion_tokens"]
        return (time.perf_counter() - began) / tokens, tokens // count

    pairs = []
    for seed, (task, schema) in enumerate(tasks):
        token_s(task, schema, constrained=False, max_tokens=1)  # Both then reuse the prompt's keys.
        held, tokens = token_s(task, schema, constrained=True, max_tokens=_TIMED_TOKENS, seed=seed)
        free, _ = token_s(task, schema, constrained=False, max_tokens=tokens, ignore_eos=True)
        pairs.append((held, free))
    times = (f"{1000 * statistics.median(side):.2f}" for side in zip(*pairs, strict=True))
    return [name, str(count), *times, f"{statistics.median(a / b for a, b in pairs):.2f}"]
