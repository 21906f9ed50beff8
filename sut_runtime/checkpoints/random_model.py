"""Writes a model folder with random weights, for benchmarks."""

from pathlib import Path

from sut_kernels.spec import ModelSpec
from sut_kernels.tensors import tensor_shapes
from sut_runtime.checkpoints.folder import open_folder, write_folder
from sut_runtime.checkpoints.weights import serialise
from sut_runtime.families.sut_config import Direction, ModelConfig, ModelShape, StackShape
from sut_runtime.model.random_weights import named_spec, random_tensor
from sut_runtime.text.pieces import WORD_START
from sut_runtime.text.sentencepiece import SentencePieceTokenizer
from sut_runtime.text.vocabulary import Vocabulary


def write_random_model(name: str, path: Path) -> None:
    """Borrows en-de's tokenizer, and fills the vocabulary with made-up words."""
    spec, lender = named_spec(name), open_folder("en-de").load_tokenizer()
    symbols = lender.vocabularies["target"].symbols
    filler = (f"{WORD_START}w{i}" for i in range(len(symbols), spec.decoder.vocab_size))
    vocabulary = Vocabulary([*symbols, *filler])
    config = ModelConfig(
        task="translate",
        tokenizer="sentencepiece",
        directions=(Direction(source="en", target="de"),),
        shape=_shape(spec),
    )
    weights = serialise({tensor: random_tensor(spec, tensor) for tensor in tensor_shapes(spec)})
    write_folder(
        path, config, SentencePieceTokenizer(lender.content, vocabulary, vocabulary), weights
    )


def _shape(spec: ModelSpec) -> ModelShape:
    decoder, attention = spec.decoder, spec.decoder.block.self_attention
    assert attention.routing is not None
    experts, top_k = attention.routing.experts, attention.routing.top_k
    stack = StackShape(
        vocab_size=decoder.vocab_size,
        max_positions=decoder.max_positions,
        width=decoder.width,
        steps=decoder.loops,
        heads=attention.heads,
        head_width=attention.head_width,
        attention_experts=experts,
        attention_top_k=top_k,
        ff_experts=experts,
        ff_top_k=top_k,
        ff_width=decoder.width,
        router_width=decoder.width,
        gate_width=decoder.width,
    )
    return ModelShape(encoder=stack, decoder=stack, tie_source_embedding=True)
