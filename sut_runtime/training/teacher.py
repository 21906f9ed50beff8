"""A Hugging Face translation model, as a source of training pairs."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers

from sut_runtime.errors import ModelError, SutError, first_line

_MAX_SOURCE_TOKENS = 200


@dataclass(frozen=True, kw_only=True)
class TeacherOptions:
    name: str
    source: str
    target: str
    prefix: str | None = None  # default: the one in the teacher's config for these languages
    source_code: str | None = None  # a multilingual teacher's own name for the source language
    target_token: str | None = None  # the token with which it is made to start
    beam_size: int = 1


class Teacher:
    def __init__(self, options: TeacherOptions, device: torch.device) -> None:
        library: Any = transformers
        library.logging.set_verbosity_error()
        library.logging.disable_progress_bar()
        language = {"src_lang": options.source_code} if options.source_code else {}
        try:
            self._tokenizer = library.AutoTokenizer.from_pretrained(options.name, **language)
            model = library.AutoModelForSeq2SeqLM.from_pretrained(options.name)
        except Exception as error:  # the hub's and the loaders' errors have no common base
            raise ModelError(f"cannot load teacher '{options.name}': {first_line(error)}") from None
        self._model = model.to(device).eval()
        self._prefix = _prefix(options, getattr(model.config, "task_specific_params", None) or {})
        self._search: dict[str, Any] = {"num_beams": options.beam_size, "do_sample": False}
        if hasattr(self._tokenizer, "src_lang") and not (
            options.source_code and options.target_token
        ):
            raise SutError("this teacher is multilingual; give --source-code and --target-token")
        if options.source_code and not hasattr(type(self._tokenizer), "src_lang"):
            raise SutError("this teacher takes no --source-code")
        if options.target_token is not None:
            token_id = self._tokenizer.get_vocab().get(options.target_token)
            if token_id is None:
                raise SutError(
                    f"--target-token {options.target_token!r} is not in the teacher's vocabulary"
                )
            self._search["forced_bos_token_id"] = token_id

    def translate(self, sentences: list[str], batch_size: int) -> list[str | None]:
        """None where a pair would mislead: too long, cut short, or with an unknown token."""
        encoded = self._tokenizer([self._prefix + sentence for sentence in sentences]).input_ids
        unknown, end = self._tokenizer.unk_token_id, self._tokenizer.eos_token_id
        usable = [
            i
            for i, ids in enumerate(encoded)
            if len(ids) <= _MAX_SOURCE_TOKENS and unknown not in ids
        ]
        usable.sort(key=lambda i: len(encoded[i]))
        results: list[str | None] = [None] * len(sentences)
        for start in range(0, len(usable), batch_size):
            chosen = usable[start : start + batch_size]
            batch = self._tokenizer.pad(
                {"input_ids": [encoded[i] for i in chosen]}, return_tensors="pt"
            )
            limit = 2 * len(encoded[chosen[-1]]) + 10
            outputs = self._model.generate(
                **batch.to(self._model.device), max_new_tokens=limit, **self._search
            )
            for i, (_, *ids) in zip(chosen, outputs.tolist(), strict=True):
                if end in ids and unknown not in ids:
                    results[i] = self._tokenizer.decode(ids, skip_special_tokens=True)
        return results


def _prefix(options: TeacherOptions, tasks: dict[str, Any]) -> str:
    """T5 lists its tasks, each with the words that select it."""
    known = [name.removeprefix("translation_") for name in tasks if name.startswith("translation_")]
    if options.prefix is not None or not known:
        return options.prefix or ""
    if (wanted := f"{options.source}_to_{options.target}") not in known:
        raise SutError(f"the teacher knows {', '.join(known)}, not {wanted}; or give --prefix")
    return str(tasks[f"translation_{wanted}"].get("prefix", ""))
