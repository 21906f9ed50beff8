"""The requests that a benchmark sends."""

import itertools
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.errors import SutError
from sut_runtime.text.tsv import read_rows


class Workload:
    """Makes requests from random sentences of a fixed length, or from a file's first column."""

    def __init__(
        self,
        folder: ModelFolder,
        input_tokens: int = 25,
        output_tokens: int = 25,
        data: Path | None = None,
    ) -> None:
        self.route = folder.family.task
        translates = self.route == "translate"
        self._input_field = "text" if translates else "prompt"
        self._fields: dict[str, Any] = {"min_tokens": output_tokens, "max_tokens": output_tokens}
        if data is None:
            self._texts = _made_up(folder, words=input_tokens - translates)  # the end token counts
            self._fields |= {"raw": True} if translates else {}
        elif texts := [row.cells[0] for row in read_rows(data)]:
            self._texts = itertools.cycle(texts)
            self._fields = {} if translates else self._fields
        else:
            raise SutError(f"{data}: no text")

    def request(self, sentences: int, **fields: Any) -> dict[str, Any]:
        texts = list(itertools.islice(self._texts, sentences))
        return {self._input_field: texts, **self._fields, **fields}


def _made_up(folder: ModelFolder, words: int) -> Iterator[str]:
    tokenizer, rng = folder.load_tokenizer(), random.Random(words)
    spellings = (symbol.strip("▁Ġ") for symbol in tokenizer.vocabularies["source"].symbols)
    single = [
        s for s in spellings if s.isalpha() and len(tokenizer.encode(f"{s} {s}", "source").ids) == 2
    ]
    if not single:
        raise SutError("no word is a single token in this vocabulary; give --data")
    return (" ".join(rng.choices(single, k=words)) for _ in itertools.count())
