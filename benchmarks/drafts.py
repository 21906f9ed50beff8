"""What drafts save, through HTTP: each request is timed in turns with and without them."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx

from benchmarks.timing import THREADS, machine, markdown, seconds, settle
from sut_runtime.text.decoding import read_lines
from sut_server.bench.targets import OverHttp, started_server

LARGE, SMALL = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
_OPTIONS = {"device": "cpu", "threads": THREADS}
_QUESTIONS = [
    "Explain in a paragraph why the sky is blue.",
    "Write a Python function that tells whether a number is prime.",
    "Give me five tips for sleeping better.",
    "Write a short email that asks a colleague to move a meeting to Friday.",
    "What are the main differences between cats and dogs as pets?",
    "Tell a short story about a lighthouse keeper.",
]
_PAGE = (
    "Our libary will be closed on Monday becuase the heating is being repaired. Books that are due "
    "on that day may be returned on Tuesday with no fine. The reading group, wich usually meets in "
    "the main hall, will meet in the cafe across the street. If you have ordered a book, we will "
    "keep it for you untill the end of the week. We are sorry for the trouble, and we hope that "
    "you will enjoy the warmer rooms when we open agian."
)
_EDITS = [
    f"Correct the spelling in this text, and reply with the text alone.\n\n{_PAGE}",
    f"Rewrite this notice so that it says Friday in place of Monday.\n\n{_PAGE}",
    f"Fix the typos in the following announcement.\n\n{_PAGE}",
    f"Proofread this, and give me the corrected version.\n\n{_PAGE}",
    f"Write this notice again with correct spelling.\n\n{_PAGE}",
    f"Edit the text below so that it has no mistakes.\n\n{_PAGE}",
]
_TOKENS, _BATCH_TOKENS, _AT_ONCE = 128, 32, 16
_SENTENCES, _BATCH_SENTENCES = 100, 100

Fields = dict[str, Any]
Turn = list[Fields]  # requests that are sent at once


def run(flores: Path) -> dict[str, str]:
    rows = [*_with_draft_model(), *_from_the_prompt(), *_translations(flores)]
    headings = ["Model and draft", "Work", "Threshold", "Speed-up", "Kept", "Same text"]
    return {"drafts": f"{markdown(headings, rows)}\n\n{machine()}"}


def _with_draft_model() -> list[list[str]]:
    alone = [[_chat(question, _TOKENS)] for question in _QUESTIONS]
    batch = [
        _chat(q, _BATCH_TOKENS) for q in itertools.islice(itertools.cycle(_QUESTIONS), _AT_ONCE)
    ]
    name = "SmolLM2-1.7B, by 135M"
    with _server(LARGE, draft=SMALL) as server:
        return [
            *_compare(server, "chat/completions", [name, "one question"], alone, (1, 0.2)),
            *_compare(server, "chat/completions", [name, f"{_AT_ONCE} at once"], [batch] * 2),
        ]


def _from_the_prompt() -> list[list[str]]:
    rows = []
    for model, name, most in ((LARGE, "1.7B", 2), (SMALL, "135M", 6)):
        with _server(model) as server:
            for work, prompts in (("correcting a page", _EDITS), ("one question", _QUESTIONS)):
                turns = [[_chat(prompt, _TOKENS)] for prompt in prompts[:most]]
                labels = [f"SmolLM2-{name}, by its prompt", work]
                rows += _compare(server, "chat/completions", labels, turns)
    return rows


def _translations(flores: Path) -> list[list[str]]:
    """The default model beside `t5-base` by name, on the same server."""
    lines = (line.split("\t")[0] for line in read_lines(flores / "flores200-devtest.en-de.tsv"))
    texts = list(itertools.islice(lines, _BATCH_SENTENCES))
    name, plain = "the default: t5-base, by t5-small", {"model": "t5-base"}
    with _server(None) as server:
        alone = [[{"text": text}] for text in texts[:_SENTENCES]]
        return [
            *_compare(server, "translate", [name, "one sentence"], alone, plain=plain),
            *_compare(
                server,
                "translate",
                [name, f"{len(texts)} sentences"],
                [[{"text": texts}]] * 4,
                plain=plain,
            ),
        ]


@contextlib.contextmanager
def _server(model: str | None, **options: str) -> Iterator[OverHttp]:
    """Each rival has a key of its own, so that none reuses a prompt that another has read."""
    with tempfile.NamedTemporaryFile("w") as keys:
        print(*map(_key, (None, 1, 0.2)), sep="\n", file=keys, flush=True)
        with started_server(model, _OPTIONS | options | {"api_keys_file": keys.name}) as server:
            yield server


def _key(rival: float | None) -> str:
    return f"the-key-for-threshold-{rival}"


def _chat(question: str, tokens: int) -> Fields:
    messages = [{"role": "user", "content": question}]
    return {"messages": messages, "max_tokens": tokens, "temperature": 0}


def _compare(
    server: OverHttp,
    route: str,
    labels: list[str],
    turns: list[Turn],
    thresholds: tuple[float, ...] = (1,),
    plain: Fields | None = None,
) -> list[list[str]]:
    """A speed-up is in output tokens per second, since a lower threshold changes their number."""
    rivals: dict[float | None, Fields] = {None: {"draft": False, **(plain or {})}}
    rivals |= {threshold: {"halting_threshold": threshold} for threshold in thresholds}
    spent_s = dict.fromkeys(rivals, 0.0)
    replies: dict[float | None, list[Any]] = {rival: [] for rival in rivals}

    def send(rival: float | None, turn: Turn) -> None:
        def post(request: Fields) -> Any:
            headers = {"Authorization": f"Bearer {_key(rival)}"}
            response = client.post(route, json=request | rivals[rival], headers=headers)
            return response.raise_for_status().json()

        replies[rival] += pool.map(post, turn)

    with (
        httpx.Client(base_url=f"http://127.0.0.1:{server.port}/v1/", timeout=300) as client,
        ThreadPoolExecutor(_AT_ONCE) as pool,
    ):
        for rival in rivals:  # to warm up
            send(rival, [_chat("Hi", 8)] if "messages" in turns[0][0] else turns[0])
            replies[rival].clear()
        for number, turn in enumerate(turns):
            for rival in list(rivals)[:: -1 if number % 2 else 1]:
                settle()
                spent_s[rival] += seconds(functools.partial(send, rival, turn))

    def total(rival: float | None, *names: str) -> float:
        return float(sum(reply["usage"].get(name, 0) for reply in replies[rival] for name in names))

    def speed(rival: float | None) -> float:
        return total(rival, "completion_tokens", "output_tokens") / spent_s[rival]

    def kept(rival: float) -> float:
        return total(rival, "accepted_draft_tokens") / max(total(rival, "draft_tokens"), 1)

    def texts(rival: float | None) -> list[str]:
        entries = (e for reply in replies[rival] for e in reply.get("results") or reply["choices"])
        return [entry.get("message", {}).get("content") or entry["text"] for entry in entries]

    return [
        [
            *labels,
            f"{threshold:g}",
            f"{speed(threshold) / speed(None):.2f}",
            f"{kept(threshold):.0%}",
            "yes" if texts(threshold) == texts(None) else "no",
        ]
        for threshold in thresholds
    ]
