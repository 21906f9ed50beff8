"""How much the vocabulary's preview changes, beside how much int8 itself does."""

import statistics
from dataclasses import replace
from pathlib import Path

import transformers

from benchmarks.pages import ROOT
from benchmarks.timing import THREADS, markdown
from sut_kernels.preview import vocabulary_macs
from sut_runtime.checkpoints.folder import ModelFolder, open_folder
from sut_runtime.engine.messages import Forced, Sequence
from sut_runtime.engine.options import EngineOptions
from sut_runtime.startup import open_engine
from sut_runtime.text.corpus import read_corpus
from sut_runtime.text.decoding import read_lines

MODELS = (
    "google-t5/t5-small",
    "google-t5/t5-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "ibm-granite/granite-3.1-1b-a400m-instruct",
)
_HEADINGS = ["Model", "Tokens", "Changed by the preview", "Changed by int8"]
_HEADINGS += ["Mean change of a log-probability", "Share of the product's MACs"]


def run(flores: Path) -> dict[str, str]:
    pairs = read_corpus("translate", [str(flores / "flores200-devtest.en-de.tsv")])
    sources = [source for source, _ in pairs[::12]]
    return {"preview": markdown(_HEADINGS, [_row(name, sources) for name in MODELS])}


def _row(name: str, sources: list[str]) -> list[str]:
    """Write greedily with the preview, and then score those tokens without it in both dtypes."""
    folder = open_folder(name)
    sequences = _sequences(folder, sources)
    engine = open_engine(folder, EngineOptions(dtype="int8", threads=THREADS), [])
    written = [update.output for update in engine.run(sequences)]
    forced = [
        replace(sequence, search=Forced(output.ids), max_tokens=len(output.ids), top_logprobs=1)
        for sequence, output in zip(sequences, written, strict=True)
    ]
    scored = [update.output for update in engine.run(forced)]
    engine = open_engine(folder, EngineOptions(dtype="float32", threads=THREADS), [])
    in_float32 = [top[0][0] for update in engine.run(forced) for top in update.output.top]
    in_int8 = [top[0][0] for output in scored for top in output.top]
    previewed = [token for output in written for token in output.ids]
    moves = [
        abs(ours - exact)
        for one, other in zip(written, scored, strict=True)
        for ours, exact in zip(one.logprobs, other.logprobs, strict=True)
    ]
    changes = (
        statistics.fmean(a != b for a, b in zip(in_int8, other, strict=True))
        for other in (previewed, in_float32)
    )
    share = vocabulary_macs(folder.spec, 1) / vocabulary_macs(folder.spec, 0)
    figures = [*(f"{x:.2%}" for x in changes), f"{statistics.fmean(moves):.4f}", f"{share:.2f}"]
    return [f"`{name.partition('/')[2]}`", f"{len(moves):,}", *figures]


def _sequences(folder: ModelFolder, sources: list[str]) -> list[Sequence]:
    """A translator gets the sources. A chat model gets questions, and text to go on with."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder.path)
    if folder.spec.encoder is not None:
        encoded = tokenizer([f"translate English to German: {text}" for text in sources]).input_ids
        return [Sequence(id=i, source_ids=ids, max_tokens=100) for i, ids in enumerate(encoded)]
    chats = [[{"role": "user", "content": q}] for q in read_lines(ROOT / "benchmarks/prompts.txt")]
    questions = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    encoded = tokenizer([*questions, *sources[: len(chats)]]).input_ids
    return [
        Sequence(id=i, start_id=ids[0], prompt_ids=ids[1:], max_tokens=48)
        for i, ids in enumerate(encoded)
    ]
