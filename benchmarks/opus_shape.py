"""Opus-MT's base shape with swish and random weights, through HTTP, beside CTranslate2's."""

import functools
import json
from pathlib import Path

import transformers

from benchmarks.peers import TransformerBase, at_its_best
from benchmarks.timing import THREADS, in_turns, machine, markdown
from sut_runtime.checkpoints.folder import open_folder
from sut_server.bench.targets import started_server
from sut_server.bench.workload import Workload

_TOKENS, _VOCAB_SIZE = 25, 58101


def run(scratch: Path) -> dict[str, str]:
    model = scratch / "opus"
    write_model(model)
    peer, rows = TransformerBase(scratch / "transformer", _VOCAB_SIZE, "SWISH"), []
    workload = Workload(open_folder(model), _TOKENS, _TOKENS)
    with started_server(
        str(model), {"dtype": "int8", "device": "cpu", "threads": THREADS}
    ) as server:

        def ours(sentences: int) -> None:
            usage = server.send("translate", workload.request(sentences)).reply["usage"]
            assert usage["input_tokens"] == usage["output_tokens"] == sentences * _TOKENS

        for sentences, repeats in ((1, 4), (32, 1)):
            theirs = functools.partial(peer.translate, sentences, _TOKENS)
            setting = at_its_best(theirs, {sentences, max(sentences // 2, 1)}, rounds=3)
            rivals = {
                "ours": functools.partial(ours, sentences),
                "theirs": functools.partial(theirs, setting),
            }
            times = list(in_turns(rivals, rounds=9, repeats=repeats).values())
            rates = (f"{sentences * _TOKENS / spent:.0f}" for spent in times)
            rows.append([str(sentences), *rates, f"{times[1] / times[0]:.2f}", str(setting)])
    headings = ["Sentences", "sut-serve, tokens/s", "CTranslate2, tokens/s", "Ratio", "Its setting"]
    return {"opus": f"{markdown(headings, rows)}\n\n{machine()}"}


def write_model(path: Path) -> None:
    """It borrows en-de's tokenizer, and fills the vocabulary with made-up words."""
    sizes = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
    config = transformers.MarianConfig(
        **{f"{stack}_{name}": n for stack in ("encoder", "decoder") for name, n in sizes.items()},
        d_model=512,
        vocab_size=_VOCAB_SIZE,
        max_position_embeddings=512,
        activation_function="swish",
        scale_embedding=True,
    )
    transformers.MarianMTModel(config).save_pretrained(path)
    lender = open_folder("en-de").load_tokenizer()
    symbols = ["</s>", "<unk>", *lender.vocabularies["target"].symbols[4:]]
    symbols += [*(f"▁w{i}" for i in range(len(symbols), _VOCAB_SIZE - 1)), "<pad>"]
    (path / "vocab.json").write_text(json.dumps({symbol: i for i, symbol in enumerate(symbols)}))
    (path / "tokenizer_config.json").write_text('{"source_lang": "en", "target_lang": "de"}')
    for name in ("source.spm", "target.spm"):
        (path / name).write_bytes(lender.content)
