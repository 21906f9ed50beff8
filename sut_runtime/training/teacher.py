"""A Hugging Face translation model, as a source of training pairs."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from sut_runtime.engine.loops import has_loop
from sut_runtime.errors import ModelError, SutError, first_line
from sut_runtime.training import teacher_languages as languages

_MAX_SOURCE_TOKENS = 200


@dataclass(frozen=True, kw_only=True)
class TeacherOptions:
    name: str
    source: str
    target: str
    prefix: str | None = None  # by default, the teacher's usual one for these languages
    source_code: str | None = None  # a multilingual teacher's own name for the source language
    target_token: str | None = None  # the language token that its output is forced to start with
    beam_size: int = 1


class Teacher:
    def __init__(self, options: TeacherOptions, device: torch.device) -> None:
        library: Any = transformers
        library.logging.set_verbosity_error()
        library.logging.disable_progress_bar()
        with _loading(options.name):
            config = library.AutoConfig.from_pretrained(options.name)
            self._tokenizer = library.AutoTokenizer.from_pretrained(options.name)
        self._search: dict[str, Any] = {"num_beams": options.beam_size, "do_sample": False}
        self._positions: int = getattr(config, "max_position_embeddings", None) or 1 << 30
        self._set_languages(options, config)  # first, since the weights may be a long download
        with _loading(options.name):
            model = library.AutoModelForSeq2SeqLM.from_pretrained(options.name)
        self._model = model.to(device).eval()

    def translate(self, sentences: list[str], batch_size: int) -> list[str | None]:
        """Gives None for a sentence that is too long, cut off, looping or has an unknown token."""
        encoded = self._tokenizer([self._prefix + sentence for sentence in sentences]).input_ids
        longest, unknown = min(_MAX_SOURCE_TOKENS, self._positions), self._tokenizer.unk_token_id
        usable = [i for i, ids in enumerate(encoded) if len(ids) <= longest and unknown not in ids]
        usable.sort(key=lambda i: len(encoded[i]))
        results: list[str | None] = [None] * len(sentences)
        for start in range(0, len(usable), batch_size):
            chosen = usable[start : start + batch_size]
            batch = self._tokenizer.pad(
                {"input_ids": [encoded[i] for i in chosen]}, return_tensors="pt"
            )
            limit = min(2 * len(encoded[chosen[-1]]) + 10, self._positions - 1)
            # Marian's and mBART's configs force the last token to be the end token, finished or
            # not. So one more token is asked for than is read.
            outputs = self._model.generate(
                **batch.to(self._model.device), max_new_tokens=limit + 1, **self._search
            )
            for i, (_, *ids) in zip(chosen, outputs.tolist(), strict=True):
                results[i] = self._text_if_sound(ids[:limit], encoded[i])
        return results

    def _text_if_sound(self, ids: list[int], source_ids: list[int]) -> str | None:
        if (end := self._tokenizer.eos_token_id) not in ids:
            return None
        ids = ids[self._language_tokens : ids.index(end)]
        if self._tokenizer.unk_token_id in ids or (has_loop(ids) and not has_loop(source_ids)):
            return None
        return str(self._tokenizer.decode(ids, skip_special_tokens=True))

    def _set_languages(self, options: TeacherOptions, config: Any) -> None:
        tokenizer, source, target = self._tokenizer, options.source, options.target
        # M2M100's tokenizer may keep its language tokens out of its vocabulary.
        tokens = tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})
        # A tokenizer may add every language of its family, beyond those that the model has.
        size = getattr(config, "vocab_size", None) or len(tokenizer)
        vocabulary = {token: i for token, i in tokens.items() if i < size}
        multilingual = hasattr(type(tokenizer), "src_lang")
        self._language_tokens = int(multilingual)  # how many to drop from an output's start
        if multilingual:
            if not (options.source_code and options.target_token):
                raise SutError(
                    "this teacher is multilingual; give --source-code and --target-token"
                )
            languages.check_source_code(vocabulary, options.source_code, source)
            languages.check_target_token(vocabulary, options.target_token, target)
            with _loading(options.name):
                tokenizer.src_lang = options.source_code
        elif options.source_code:
            raise SutError("this teacher takes no --source-code")
        if config.model_type == "marian":
            if options.target_token is not None:
                raise SutError("this teacher takes no --target-token; --target is enough")
            languages.check_marian_direction(tokenizer, source, target)
        if options.target_token is not None:
            if options.target_token not in vocabulary:
                raise SutError(
                    f"--target-token {options.target_token!r} is not in the teacher's vocabulary"
                )
            self._search["forced_bos_token_id"] = vocabulary[options.target_token]
        self._prefix = (
            languages.find_prefix(config, vocabulary, source, target)
            if options.prefix is None
            else options.prefix
        )


@contextlib.contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's and the loaders' errors have no common base
        raise ModelError(f"cannot load teacher '{name}': {first_line(error)}") from None
