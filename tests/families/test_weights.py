"""Reading weights for the native backend in the dtype in which they are stored."""

import math

import pytest
import safetensors.torch
import torch

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.weights import Weights, checked_values
from sut_runtime.engine.engine import Engine
from sut_runtime.engine.messages import Sequence
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import ModelError
from tests.families import tiny
from tests.models import layered_spec, random_reference

DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def outputs(spec, read, dtype):
    options = EngineOptions(backend="native", dtype=dtype, threads=2, max_batch=2, cache_tokens=512)
    given = {"source_ids": [7, 8, 9]} if spec.encoder else {"source_ids": [], "prompt_ids": [7, 8]}
    return Engine(spec, read, options).run([Sequence(id=0, max_tokens=4, **given)])[0].output


@pytest.mark.parametrize("stored", DTYPES, ids=str)
@pytest.mark.parametrize("family", ["t5", "marian", "granite", "mixtral"])
def test_packing_from_the_file_gives_the_bits_of_a_float32_copy(
    tiny_model, chat_model, tmp_path, family, stored
):
    folder = tiny.copy((tiny_model if hasattr(tiny, family) else chat_model)(family), tmp_path)
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    rounded = {name: tensor.to(stored) for name, tensor in tensors.items()}
    safetensors.torch.save_file(rounded, folder / "model.safetensors")
    model = open_folder(folder)
    weights = Weights(model)
    assert weights.for_packing("decoder.layers.0.self_attention.key_value.weight").dtype == stored
    for dtype in ("float32", "int8"):
        expected = outputs(model.spec, weights, dtype)
        assert outputs(model.spec, weights.for_packing, dtype) == expected


def test_a_preview_is_the_same_from_an_embedding_in_16_bits():
    spec = layered_spec(width=260, vocab_size=16421)
    tensors = random_reference(spec).state_dict()
    rounded = tensors["embeddings.output"].bfloat16()
    found, expected = (
        outputs(spec, (tensors | {"embeddings.output": embedding}).__getitem__, "int8")
        for embedding in (rounded, rounded.float())
    )
    assert found == expected


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64], ids=str)
def test_only_finite_values_pass(dtype):
    largest = torch.finfo(torch.float32 if dtype == torch.float64 else dtype).max
    finite = torch.tensor([0.0, -0.0, 1.0, largest, -largest], dtype=dtype)
    assert checked_values("x", finite).tolist() == finite.tolist()
    for value in (math.inf, -math.inf, math.nan, -math.nan):
        with pytest.raises(ModelError, match="tensor x holds NaN or infinite values"):
            checked_values("x", torch.cat([finite, torch.tensor([value]).to(dtype)]))
