"""What `transformers` makes of the same folder."""

import math

import pytest
import torch
import transformers


def assert_matches_transformers(result, folder, source_ids, forced=()):
    """`result` is a greedy translation with details. `forced` follows the decoder's start."""
    assert [token["id"] for token in result["input_tokens"]] == source_ids
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32)
    config, ids = model.config, [token["id"] for token in result["output_tokens"]]
    inputs = torch.tensor([[config.decoder_start_token_id, *forced, *ids[:-1]]])
    with torch.no_grad():
        logits = model(torch.tensor([source_ids]), decoder_input_ids=inputs).logits
    log_probs = logits[0, len(forced) :].log_softmax(dim=1)
    expected = log_probs[range(len(ids)), ids].tolist()
    assert [t["logprob"] for t in result["output_tokens"]] == pytest.approx(expected, abs=0.002)
    # Padding is never written, and a translation is never the end token alone.
    log_probs[:, config.pad_token_id] = log_probs[0, config.eos_token_id] = -math.inf
    assert ids == log_probs.argmax(dim=1).tolist()
    assert (ids[-1] == config.eos_token_id) == (result["finish_reason"] == "stop")
