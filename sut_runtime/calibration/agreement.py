"""Measures a drafted language model from prompts alone, against what the large model would write.

*Agreement* is the percentage of the replies' tokens that the large model finds likeliest, given the
prompt and the reply so far. It is 100 at threshold 1.
"""

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

from sut_runtime.calibration import scores
from sut_runtime.calibration.meter import Meter, Quality, Timing, time_alone
from sut_runtime.calibration.runner import CalibrationRunner, Run
from sut_runtime.generation.chat import chat_prompt, has_template
from sut_runtime.pipeline.resolve import Submission
from sut_runtime.records import build
from sut_runtime.registry.routing import Leg
from sut_runtime.schema.conversation import Conversation
from sut_runtime.schema.replies import Result
from sut_runtime.schema.requests import GenerateRequest, ScoreRequest
from sut_runtime.text.corpus import Line, spread
from sut_runtime.text.tokenizer import EncodedText, Encoding, text_of

_TIMED_PROMPTS = 4
_FULL_CPU_BATCH = 12  # On a CPU, more rows than this no longer make each one cheaper.


class AgreementMeter(Meter):
    """A large model is slow, so one batch of greedy replies gives quality, cost and time."""

    def __init__(
        self, runner: CalibrationRunner, leg: Leg, lines: list[Line], max_tokens: int
    ) -> None:
        super().__init__(runner, leg, [])
        self._max_tokens = max_tokens
        self._prompts = [self._prompt(line.target) for line in lines]
        self.batch_size = max(len(lines), runner.full_batch(_FULL_CPU_BATCH))
        self._scope, self._batch_ms = 0, 0.0

    def _prompt(self, text: str) -> str | EncodedText:
        if not has_template(self._model):
            return text
        messages = [{"role": "user", "content": text}]
        return chat_prompt(self._model, build(Conversation, {"messages": messages}))

    def _runs(self, budget: dict[str, Any]) -> Iterator[Run]:
        prompts = list(itertools.islice(itertools.cycle(self._prompts), self.batch_size))
        self._forget_prompts(budget)
        began = time.perf_counter()
        run = self._generate(prompts, self._max_tokens, budget)
        self._batch_ms = 1000 * (time.perf_counter() - began) / len(prompts)
        yield run

    def _quality(self, results: list[Result]) -> Quality:
        """Has the large model read each reply, and give its likeliest token at each position."""
        replies = [self._encoded(result) for result in results[: len(self._prompts)]]
        request = ScoreRequest(
            prompt=[*map(text_of, self._prompts)], output=[*map(text_of, replies)], top_logprobs=1
        )
        submission = Submission(request, self._leg, prompts=self._prompts, outputs=replies)
        agreed = [
            [t["logprob"] >= t["top_logprobs"][0]["logprob"] for t in result["output_tokens"]]
            for result in self._runner.submit(submission, self._scope).reply["results"]
        ]
        line_scores = scores.agreement(agreed)
        return Quality({"agreement": round(line_scores.quality(), 2)}, line_scores)

    def _encoded(self, reply: Result) -> EncodedText:
        """Keeps the reply's ids, as its text may be cut into other tokens."""
        last = self._model.spec.decoder.vocab_size - 1  # A draft may have more ids, with no text.
        ids = [min(token["id"], last) for token in reply["output_tokens"]]
        return EncodedText(reply["text"], Encoding(ids, [None] * len(ids)))

    def _timing(self, budget: dict[str, Any]) -> Timing:
        self._forget_prompts(budget)
        prompts = spread(self._prompts, _TIMED_PROMPTS)
        runs = (self._generate([prompt], self._max_tokens, budget) for prompt in prompts)
        return Timing(*time_alone(runs), self._batch_ms)

    def _forget_prompts(self, budget: dict[str, Any]) -> None:
        """Starts a cache that has only the template's opening, as a running server's would."""
        self._scope += 1
        if has_template(self._model):
            self._generate([self._prompt("?")], 2, budget)

    def _generate(
        self, prompts: Sequence[str | EncodedText], max_tokens: int, budget: dict[str, Any]
    ) -> Run:
        request = GenerateRequest(
            prompt=[*map(text_of, prompts)],
            max_tokens=max_tokens,
            temperature=0,
            repetition_penalty=1,
            details=True,
            **budget,
        )
        submission = Submission(request, self._leg, prompts=prompts, lowers_max_tokens=True)
        return self._runner.submit(submission, self._scope)
