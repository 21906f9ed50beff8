"""Planning the score of a given output, after a prompt or as the translation of a source."""

from typing import Any

from sut_runtime.engine.messages import Forced
from sut_runtime.errors import InvalidValueError, PromptTooLongError, TooLargeError
from sut_runtime.generation.prompts import encode_prompt, keeps_leading_space, prompt_fields
from sut_runtime.generation.single_sequence import SingleSequence
from sut_runtime.jobs.planner import Plan
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.schema.requests import ScoreRequest
from sut_runtime.text.tokenizer import EncodedText, text_of


def plan_score(
    plan: Plan,
    request: ScoreRequest,
    given: str | EncodedText,
    output: str | EncodedText,
    name: str,
) -> SingleSequence:
    planner, translates = plan.planners[-1], request.text is not None
    model, tokenizer = planner.model, planner.model.tokenizer
    if translates:
        encoded = planner.source(tokenizer.encode(text_of(given), "source"), name)
        prefix = list(planner.language_prompt.target_prefix)
        inputs: dict[str, Any] = {"source_ids": encoded.ids, "prompt_ids": prefix}
    else:
        encoded = encode_prompt(model, given, name)
        inputs = prompt_fields(model, encoded)
    if isinstance(output, EncodedText):
        scored = output.encoding
    else:
        continues = not translates and keeps_leading_space(model, given)
        scored = tokenizer.encode(output, "target", continues=continues)
    if translates if request.end_token is None else request.end_token:
        scored = planner.with_end(scored)
    room = model.spec.decoder.max_positions - len(inputs["prompt_ids"])
    if not scored.ids:
        raise InvalidValueError(f"the output for {name} has no tokens to score", "output")
    if len(scored.ids) > room:
        raise (TooLargeError if translates else PromptTooLongError)(
            f"the output for {name} has {len(scored.ids)} tokens; there is room for {room}",
            "output",
        )
    forced = Forced(scored.ids)
    sequence = planner.sequence(name, **inputs, max_tokens=len(scored.ids), search=forced)
    seq = SequenceOutput(model, sequence, encoded, tokenizer.detokenizer())
    return SingleSequence(plan, text_of(given), seq, EncodedText(text_of(output), scored))
