"""A SentencePiece model as a tokenizer."""

from sentencepiece import SentencePieceProcessor

from sut_runtime.errors import ModelError
from sut_runtime.text.pieces import PieceTokenizer
from sut_runtime.text.tokenizer import Language, Span
from sut_runtime.text.vocabulary import Vocabulary


class SentencePieceTokenizer(PieceTokenizer):
    def __init__(self, content: bytes, source: Vocabulary, target: Vocabulary) -> None:
        super().__init__(content, source, target)
        self._processors = dict.fromkeys(self.vocabularies, _open_processor(content))

    @classmethod
    def with_own_pieces(cls, content: bytes) -> "SentencePieceTokenizer":
        """Use the pieces as the vocabulary. Its special symbols must be at fairseq's ids."""
        vocabulary = Vocabulary(list_pieces(content))
        return cls(content, vocabulary, vocabulary)

    def set_target_model(self, content: bytes) -> None:
        self._processors["target"] = _open_processor(content)

    def split(self, text: str, language: Language) -> tuple[list[str], list[Span]]:
        encoded = self._processors[language].encode_as_offset_mapping(text)
        return encoded["pieces"], encoded["offsets"]

    def pieces(self) -> set[str]:
        return set(_pieces(self._processors["source"]))


def list_pieces(content: bytes) -> list[str]:
    """List the pieces of a SentencePiece model, in the order of its ids."""
    return _pieces(_open_processor(content))


def _pieces(processor: SentencePieceProcessor) -> list[str]:
    return list(processor.id_to_piece(list(range(len(processor)))))


def _open_processor(content: bytes) -> SentencePieceProcessor:
    processor = SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(content)
        _pieces(processor)  # Loading alone does not check that the pieces are UTF-8.
    except (RuntimeError, ValueError, OSError):
        raise ModelError("not a SentencePiece model, or a damaged one") from None
    return processor
