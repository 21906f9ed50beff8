"""Planning the continuations of a prompt."""

import secrets
from collections.abc import Iterator

from sut_runtime.engine.messages import Sampling
from sut_runtime.engine.options import PAGE_TOKENS
from sut_runtime.generation.grammars import CompiledGrammar
from sut_runtime.generation.prompts import encode_prompt, keeps_leading_space, prompt_fields
from sut_runtime.generation.single_sequence import SingleSequence
from sut_runtime.jobs.planner import Plan
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.schema.requests import GenerateRequest, as_list
from sut_runtime.text.chat_tokenizer import ChatTokenizer
from sut_runtime.text.tokenizer import Detokenizer, EncodedText, Tokenizer, text_of

_USUAL_MAX_TOKENS = 128


def plan_samples(
    plan: Plan,
    request: GenerateRequest,
    prompt: str | EncodedText,
    name: str,
    *,
    is_chat: bool,  # with no `max_tokens`, a chat's reply may fill the context
    lowers_max_tokens: bool,  # a `max_tokens` that does not fit is lowered, and not refused
    grammar: CompiledGrammar | None = None,
) -> Iterator[SingleSequence]:
    planner = plan.planners[0]
    model, largest = planner.model, plan.planners[-1].model  # they differ if a draft runs alone
    defaults = largest.folder.family.sampling_defaults
    if left_out := defaults.keys() - request.model_fields_set:
        request = request.model_copy(update={field: defaults[field] for field in left_out})
    encoded, stops = encode_prompt(model, prompt, name), as_list(request.stop)
    inputs = prompt_fields(model, encoded)
    length = len(inputs["prompt_ids"])
    room = max(min(model.spec.decoder.max_positions, model.cache_pages * PAGE_TOKENS) - length, 1)
    if lowers_max_tokens and (request.max_tokens or 0) > room:
        request = request.model_copy(update={"max_tokens": max(room, request.min_tokens)})
    max_tokens = planner.max_tokens(request, room if is_chat else _USUAL_MAX_TOKENS, length)
    logit_bias = tuple((int(token), bias) for token, bias in request.logit_bias.items())
    largest.check_ids((token for token, _ in logit_bias), "logit_bias")
    # A grammar has matched every byte of the output, so a first space is not dropped.
    continues = grammar is not None or keeps_leading_space(model, prompt)
    for sample in range(request.n):
        sequence = planner.sequence(
            name,
            **inputs,
            max_tokens=max_tokens,
            min_tokens=max_tokens + 1 if request.ignore_eos else request.min_tokens,
            search=_sampling(request, sample),
            stream=request.stream or bool(stops),
            grammar=grammar.source.lark if grammar else None,
            logit_bias=logit_bias,
        )
        detokenizer = _detokenizer(model.tokenizer, grammar, continues=continues)
        seq = SequenceOutput(
            *(model, sequence, encoded, detokenizer, stops, request.min_tokens),
            largest=largest.spec,
            grammar_param=grammar.source.param if grammar else None,
        )
        matcher = grammar.matcher if grammar else None
        yield SingleSequence(plan, text_of(prompt), seq, matcher=matcher)


def _detokenizer(
    tokenizer: Tokenizer, grammar: CompiledGrammar | None, *, continues: bool
) -> Detokenizer:
    if grammar is not None and isinstance(tokenizer, ChatTokenizer):
        return tokenizer.detokenizer(continues=continues, shown_ids=grammar.source.shown_ids)
    return tokenizer.detokenizer(continues=continues)


def _sampling(request: GenerateRequest, sample: int) -> Sampling:
    """Each field of `Sampling` is the request's field of the same name."""
    sampling = Sampling._make(getattr(request, field) for field in Sampling._fields)
    seed = secrets.randbits(64) if request.seed is None else request.seed
    return sampling._replace(seed=seed % 2**64 + (sample << 64), top_k=request.top_k or None)
