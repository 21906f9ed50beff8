"""Whether each token follows by its search's rules from the candidates that the engine reported.

The judge holds those candidates to the reference model, so the model's rounding plays no part here.
"""

import math

import numpy as np

from sut_kernels.spec import ModelSpec
from sut_runtime.engine.admission import draw_uniforms
from sut_runtime.engine.messages import Forced, Output, Sampling, Sequence
from sut_runtime.engine.self_check.thirds import is_allowed

_SLACK = 1e-3  # for the rounding of float32, in nats and in probability


def is_rightly_chosen(spec: ModelSpec, sequence: Sequence, output: Output) -> bool:
    """The sequence must be one that may not end early, and any bias must decide every token."""
    search = sequence.search
    if not isinstance(search, Sampling):  # The host chooses a beam's tokens.
        return not isinstance(search, Forced) or output.ids == search.ids
    if sequence.logit_bias:
        return set(output.ids) == {token for token, _ in sequence.logit_bias}
    banned = {spec.special_tokens.pad, *spec.special_tokens.ends}
    leniency = 0.0
    if sequence.drafts:
        leniency = -math.log(sequence.threshold) if sequence.threshold else math.inf
    for index, token in enumerate(output.ids):
        log_probs = {token: output.logprobs[index]} | dict(output.top[index])
        scores = {
            candidate: _penalised(search, sequence, output.ids[:index], candidate, log_prob)
            for candidate, log_prob in log_probs.items()
            if candidate not in banned and (not sequence.grammar or is_allowed(candidate, index))
        }
        if token not in scores:
            return False
        if search.temperature:
            uniform = float(draw_uniforms(search, sequence.max_tokens)[index])
            if not _could_be_drawn(search, scores, uniform, token):
                return False
        elif not scores[token] >= max(scores.values()) - leniency - _SLACK:
            return False
    return True


def _penalised(
    search: Sampling, sequence: Sequence, earlier: list[int], token: int, log_prob: float
) -> float:
    count = earlier.count(token)
    if count or token in sequence.prompt_ids:
        log_prob *= search.repetition_penalty
    return log_prob - bool(count) * search.presence_penalty - count * search.frequency_penalty


def _could_be_drawn(search: Sampling, scores: dict[int, float], uniform: float, token: int) -> bool:
    ranked = np.array(sorted(scores, key=lambda id_: (-scores[id_], id_))[: search.top_k])
    weights = np.exp([(scores[id_] - scores[ranked[0]]) / search.temperature for id_ in ranked])
    for top_p in (search.top_p - _SLACK, search.top_p + _SLACK):
        count = np.count_nonzero(weights.cumsum() < top_p * weights.sum()) + 1
        kept, probs = ranked[:count], weights[:count] / weights[:count].sum()
        low, high = probs[kept < token].sum(), probs[kept <= token].sum()
        if token in kept and low - _SLACK <= uniform <= high + _SLACK:
            return True
    return False
