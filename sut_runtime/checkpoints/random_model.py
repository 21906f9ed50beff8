"""A model folder around random weights."""

from pathlib import Path

from sut_runtime.checkpoints.config import Direction, ModelConfig
from sut_runtime.checkpoints.folder import open_folder, write_folder
from sut_runtime.checkpoints.weights import serialise
from sut_runtime.model.random_weights import named_shape, random_tensor
from sut_runtime.text.sentencepiece import WORD_START, SentencePieceTokenizer
from sut_runtime.text.vocabulary import Vocabulary


def write_random_model(name: str, path: Path) -> None:
    """It borrows en-de's tokenizer, and fills the vocabulary with made-up words."""
    shape, lender = named_shape(name), open_folder("en-de").load_tokenizer()
    symbols = lender.vocabularies["target"].symbols
    filler = (f"{WORD_START}w{i}" for i in range(len(symbols), shape.decoder.vocab_size))
    vocabulary = Vocabulary([*symbols, *filler])
    config = ModelConfig(
        task="translate",
        tokenizer="sentencepiece",
        directions=(Direction(source="en", target="de"),),
        shape=shape,
    )
    weights = serialise({tensor: random_tensor(shape, tensor) for tensor in shape.tensors()})
    write_folder(
        path, config, SentencePieceTokenizer(lender.content, vocabulary, vocabulary), weights
    )
