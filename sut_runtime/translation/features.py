"""What a gate or a confidence knows of a translation. Changing a feature outdates stored fits."""

import math
from collections.abc import Sequence

from sut_runtime.checkpoints.estimates import Feature, Features
from sut_runtime.engine.loops import has_loop
from sut_runtime.engine.messages import Output
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.text.tokenizer import Language


def source_features(
    seq: SequenceOutput, text: str, words: int, protected_spans: int
) -> dict[Feature, float]:
    ids, words = seq.text_ids, max(words, 1)
    unseen_words, unseen_pairs = _unseen(seq, text, "source")
    # A vocabulary lists its pieces from common to rare, so an id tells how well a piece is known.
    rarities = [math.log1p(token_id) for token_id in ids] or [0.0]
    return {
        "length": math.log1p(len(ids)),
        "pieces_per_word": math.log(max(len(ids), 1) / words),
        "rarity": sum(rarities) / len(rarities),
        "rarest": max(rarities),
        "protected": protected_spans / words,
        "unseen_words": unseen_words,
        "unseen_pairs": unseen_pairs,
    }


def output_features(seq: SequenceOutput) -> dict[Feature, float]:
    output, spec = seq.output, seq.model.spec
    assert spec.encoder is not None
    ratio = math.log(len(output.ids) / (len(seq.text_ids) + 1))  # each with its end token
    unseen_words, unseen_pairs = _unseen(seq, seq.text, "target")
    return {
        "mean_surprise": math.sqrt(max(-sum(output.logprobs) / len(output.ids), 0)),
        "worst_surprise": math.sqrt(max(-min(output.logprobs), 0)),
        "length_ratio": ratio,
        "length_mismatch": abs(ratio),
        "input_depth": sum(seq.input_steps) / len(seq.input_steps) / spec.encoder.steps,
        "output_depth": sum(output.steps) / len(output.steps) / spec.decoder.steps,
        "unknown": seq.model.tokenizer.vocabularies["target"].has_unknown(output.ids),
        "broken": is_broken(seq),
        "unseen_output_words": unseen_words,
        "unseen_output_pairs": unseen_pairs,
    }


def _unseen(seq: SequenceOutput, text: str, language: Language) -> list[float]:
    """The square root makes the first unfamiliar word or pair count for most."""
    return [math.sqrt(1 - share) for share in seq.model.seen.shares(text, language)]


def is_broken(seq: SequenceOutput, output: Output | None = None) -> bool:
    """Whether an output loops, is blank or never ended. By default it is the sequence's best."""
    ids = (output or seq.output).ids
    reason = seq.reason_for(ids)
    if reason == "length" and not seq.limit_was_asked_for:
        return True
    loops = has_loop(ids) and not has_loop(seq.sequence.source_ids)
    return reason == "repetition" or loops or (bool(seq.text_ids) and not seq.text.strip())


def mean_features(each: Sequence[Features], weights: Sequence[int]) -> Features:
    if len(each) == 1:
        return each[0]
    total = sum(weights)
    return {
        name: sum(one[name] * weight for one, weight in zip(each, weights, strict=True)) / total
        for name in each[0]
    }
