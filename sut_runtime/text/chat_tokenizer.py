"""A pretrained language model's tokenizer.json, and the prompts that its chat template makes."""

import functools
import itertools
import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import tokenizers

from sut_runtime.errors import InvalidValueError, ModelError, first_line
from sut_runtime.text.call_format import CallFormat
from sut_runtime.text.chat_template import ChatTemplate, texts_in, with_texts
from sut_runtime.text.pieces import PROMPT_MARK, ByteDetokenizer, piece_bytes
from sut_runtime.text.tokenizer import Detokenizer, EncodedText, Encoding, Language, Span, Tokenizer
from sut_runtime.text.vocabulary import Vocabulary

_NO_ID = -1
_NONCHARACTERS = [chr(code) for code in range(0xFDD0, 0xFDF0)]
# Byte-level BPE writes a printable byte as itself, and the others as the characters from U+0100.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + number): byte for number, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}


class ChatTokenizer(Tokenizer):
    """It keeps whitespace, and a prompt holds all of the model's input, with any start token."""

    def __init__(
        self,
        content: bytes,
        size: int,  # the model's, which may have more rows than the tokenizer has tokens
        ends: Collection[int],
        named_tokens: Mapping[str, str],  # such as "bos_token", for the template
        template: ChatTemplate | None,
        family_calls: CallFormat,  # how the model's family writes calls, if the template has tools
        *,
        adds_start: bool,
        space_at_start_only: bool,  # whatever the file says, no space is put after a special token
    ) -> None:
        self.named_tokens, self.template, self._family_calls = named_tokens, template, family_calls
        try:
            description = json.loads(content)
            if _drop_unused_tokens(description, size, named_tokens, template):
                content = json.dumps(description).encode()
            self._reading, self._plain = (
                tokenizers.Tokenizer.from_buffer(content) for _ in range(2)
            )
        except Exception as error:  # the library raises a bare Exception
            raise ModelError(f"not a tokenizer, or a damaged one ({first_line(error)})") from None
        self._plain.encode_special_tokens = True  # as text
        self._reading.no_padding()
        marked = self._reading.encode("a")
        self.start_ids = marked.ids[: [*marked.special_tokens_mask, 0].index(0)]
        for splitter in (self._reading, self._plain):
            splitter.no_truncation()
            splitter.no_padding()
            splitter.post_processor = tokenizers.processors.Sequence([])  # it trims the offsets
            if space_at_start_only:
                splitter.normalizer = tokenizers.normalizers.Sequence([])
                splitter.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(
                    prepend_scheme="first", split=False
                )

        ids, added = self._reading.get_vocab(), self._reading.get_added_tokens_decoder()
        if adds_start and not self.start_ids and named_tokens.get("bos_token") in ids:
            self.start_ids = [ids[named_tokens["bos_token"]]]
        if (highest := max(ids.values(), default=0)) >= size:
            raise ModelError(
                f"it has the id {highest}, but the model has only {size}; "
                "is this another model's tokenizer?"
            )
        by_id = {token_id: symbol for symbol, token_id in ids.items()}
        special_ids = {token_id for token_id, token in added.items() if token.special}
        # In a prompt, the tags around calls and results are guarded as special tokens are.
        tags = {
            token.content: i for i, token in added.items() if token.content in family_calls.tags
        }
        self._plain.add_special_tokens(list(tags))
        self._special = {added[token_id].content: token_id for token_id in special_ids} | tags
        by_length = sorted(self._special, key=len, reverse=True)
        self._special_pattern = re.compile("|".join(map(re.escape, by_length)) or "(?!)")
        self._beginnings = tuple({text[:n] for text in by_length for n in range(1, len(text))})
        vocabulary = Vocabulary(
            [by_id.get(token_id, "") for token_id in range(size)],
            unknown_id=ids.get(getattr(self._reading.model, "unk_token", None) or "", _NO_ID),
            control_ids={*special_ids, *ends},
            unused_ids=[token_id for token_id in range(size) if token_id not in by_id],
        )
        super().__init__(b"", vocabulary, vocabulary)

        decoder = json.dumps(description.get("decoder"), ensure_ascii=False)
        self._byte_level = '"ByteLevel"' in decoder
        if not self._byte_level and "▁" not in decoder:
            raise ModelError("its decoder is neither byte-level nor SentencePiece's")
        self._bytes = [
            symbol.encode() if token_id in added else self._symbol_bytes(symbol)
            for token_id, symbol in enumerate(vocabulary.symbols)
        ]

    def encode(self, text: str, language: Language, *, continues: bool = False) -> Encoding:
        """A special token's text is read as that token. See `chat_prompt` for text that is not."""
        return (_continuation if continues and not self._byte_level else _encoding)(
            self._reading, text
        )

    def with_start(self, encoding: Encoding) -> Encoding:
        """Unless the text already begins with the start token."""
        count = len(self.start_ids)
        if encoding.ids[:count] == self.start_ids:
            return encoding
        return Encoding(self.start_ids + encoding.ids, [None] * count + encoding.spans)

    @functools.cached_property
    def call_format(self) -> CallFormat | None:
        """How the model writes calls, or None if its template has no tools in a known format."""
        fits = self.template and self._family_calls.fits(self.template, self.named_tokens)
        return self._family_calls if fits else None

    def special_ids(self, texts: Iterable[str]) -> list[int]:
        """Return the ids of those texts that are special tokens, which no other text can spell."""
        ids = (self._special.get(text, _NO_ID) for text in texts)
        return [token_id for token_id in ids if token_id in self.vocabularies["target"].control_ids]

    def chat_prompt(
        self,
        messages: list[dict[str, Any]],
        variables: Mapping[str, object],
        *,
        continues: bool = False,  # the prompt ends where the last message's content does
    ) -> EncodedText:
        """Only the template's own special tokens are read as such.

        Before the template runs, a mark is put inside any that the caller wrote, or began to write
        at the end of a text. The marks are taken out again once the template's have been found.
        """
        assert self.template is not None
        texts = texts_in([messages, variables])
        used = {character for text in texts for character in re.findall("[\ufdd0-\ufdef]", text)}
        if (mark := next((c for c in _NONCHARACTERS if c not in used), None)) is None:
            raise InvalidValueError(
                "messages holds all 32 of Unicode's U+FDD0 to U+FDEF", "messages"
            )

        def defused(text: str) -> str:
            while self._special_pattern.search(text):  # again, since two may overlap
                text = self._special_pattern.sub(lambda m: m[0][0] + mark + m[0][1:], text)
            kept = text.rstrip()
            return kept + mark + text[len(kept) :] if kept.endswith(self._beginnings) else text

        messages, variables = with_texts([messages, variables], defused)
        if continues:  # Two marks in a row occur nowhere else, so they show where to cut.
            messages[-1]["content"] += 2 * mark
        rendered = self.template.render(messages, {**variables, **self.named_tokens})
        if continues:
            rendered, found, _ = rendered.rpartition(2 * mark)
            if not found:
                message = "the model's chat template leaves out the message that is to be continued"
                raise InvalidValueError(message, "continue_final_message")
        encoding = _encoding(self._reading, text := rendered.replace(mark, ""))
        intended = [self._special[token] for token in self._special_pattern.findall(rendered)]
        specials = set(self._special.values())
        if [token_id for token_id in encoding.ids if token_id in specials] != intended:
            encoding = self._in_pieces(rendered, mark)
        return EncodedText(text, encoding)

    def detokenizer(
        self, *, continues: bool = False, placeholder: str = "", shown_ids: Collection[int] = ()
    ) -> Detokenizer:
        """A special token adds no text, unless it is one of the `shown_ids`."""
        controls = self.vocabularies["target"].control_ids
        return ByteDetokenizer(
            lambda i: b"" if i in controls and i not in shown_ids else self._bytes[i],
            strip_space=not (continues or self._byte_level),
        )

    def decode_with_spans(self, ids: list[int]) -> EncodedText:
        """With its special tokens written out, as a prompt has them."""
        detokenizer = ByteDetokenizer(self.token_bytes, strip_space=not self._byte_level)
        return detokenizer.whole(ids)

    def token_bytes(self, token_id: int) -> bytes:
        return self._bytes[token_id]

    def token_text(self, token_id: int, language: Language) -> str:
        return self._bytes[token_id].decode(errors="replace")

    def pieces(self) -> set[str]:
        return set(self.vocabularies["target"].symbols)

    def _symbol_bytes(self, symbol: str) -> bytes:
        if not self._byte_level:
            return piece_bytes(symbol)
        return b"".join(bytes([_BYTE_OF[c]]) if c in _BYTE_OF else c.encode() for c in symbol)

    def _in_pieces(self, rendered: str, mark: str) -> Encoding:
        """The special tokens that are whole, and what lies between them as plain text."""
        ids: list[int] = []
        spans: list[Span | None] = []
        specials, offset = self._special_pattern.findall(rendered), 0
        for piece, special in itertools.zip_longest(
            self._special_pattern.split(rendered), specials
        ):
            encode = _continuation if offset and not self._byte_level else _encoding
            plain = encode(self._plain, text := piece.replace(mark, ""))
            ids += plain.ids
            spans += [span and (offset + span[0], offset + span[1]) for span in plain.spans]
            offset += len(text)
            if special is not None:
                ids.append(self._special[special])
                spans.append((offset, offset := offset + len(special)))
        return Encoding(ids, spans)


def _drop_unused_tokens(
    description: Any, size: int, named_tokens: Mapping[str, str], template: ChatTemplate | None
) -> bool:
    """Remove the added tokens that the model has no row for and that no prompt needs.

    Early copies of Llama 2 added a `<pad>` in this way. Its text is then split as any other is.
    Returns whether any token was removed.
    """
    source = template.source if template else ""
    needed = {text for name, text in named_tokens.items() if name != "pad_token" or name in source}
    added = description.get("added_tokens") or []
    description["added_tokens"] = [
        token
        for token in added
        if token["id"] < size or token["content"] in needed or token["content"] in source
    ]
    return len(description["added_tokens"]) < len(added)


def _continuation(splitter: tokenizers.Tokenizer, text: str) -> Encoding:
    """Without the space that SentencePiece puts first, which a mark before the text takes."""
    marked = _encoding(splitter, PROMPT_MARK + text)
    spans = [(max(start - 1, 0), end - 1) for start, end in filter(None, marked.spans)]
    skipped = max((at + 1 for at, span in enumerate(marked.spans) if span == (0, 1)), default=0)
    return Encoding(marked.ids[skipped:], [*spans[skipped:]])


def _encoding(splitter: tokenizers.Tokenizer, text: str) -> Encoding:
    # In a batch, since only that call lets other threads run.
    (encoded,) = splitter.encode_batch([text], add_special_tokens=False)
    offsets = encoded.offsets
    starts = [*(start for start, _ in offsets[1:]), len(text)]
    # A character that is spelt in several tokens belongs to the last of them.
    spans: list[Span | None] = [
        (start, max(start, min(end, following)))
        for (start, end), following in zip(offsets, starts, strict=False)
    ]
    return Encoding(encoded.ids, spans)
