import argparse
import json
import os
import re

import pytest
import torch

import sut_runtime
from sut_runtime.checkpoints.fairseq import import_fairseq
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.weights import load_reference
from sut_runtime.engine.messages import Sequence
from sut_runtime.errors import SutError
from tests.conformance import CONFORMANCE, SENTENCES
from tests.models import assert_matches_reference, make_engine

ROUTER = "decoder.universal_layer.moe.w_gate.3.weight"
DICTIONARY = (CONFORMANCE / "dict.txt").read_text(encoding="utf-8")


@pytest.fixture
def convert(tmp_path):
    """Imports the conformance checkpoint, after `edit(tensors)` and with other settings."""

    def run(settings=None, edit=None, **arguments):
        with torch.serialization.safe_globals([argparse.Namespace]):
            saved = torch.load(CONFORMANCE / "checkpoint.pt", weights_only=True)
        vars(saved["cfg"]["model"]).update(settings or {})
        if edit:
            edit(saved["model"])
        torch.save(saved, tmp_path / "edited.pt")
        defaults = {"checkpoint": tmp_path / "edited.pt", "source_dict": CONFORMANCE / "dict.txt"}
        defaults |= {"sentencepiece": CONFORMANCE / "spm.model", "source": "en", "target": "de"}
        import_fairseq(**defaults | arguments, out=tmp_path / "out")
        return open_folder(tmp_path / "out")

    return run


@pytest.fixture
def refused(convert, tmp_path):
    def run(complaint, *args, **kwargs):
        with pytest.raises(SutError, match=complaint) as caught:
            convert(*args, **kwargs)
        assert "\n" not in str(caught.value)
        assert not list(tmp_path.glob("*out*"))

    return run


def drop(pattern):
    return lambda tensors: [tensors.pop(name) for name in list(tensors) if re.search(pattern, name)]


def add_final_norms(*stacks):
    names = [f"{stack}.layer_norm.{part}" for stack in stacks for part in ("weight", "bias")]
    return lambda tensors: tensors.update({name: torch.rand(64) + 0.5 for name in names})


def untie(tensors):
    for name in ("encoder.embed_tokens.weight", "decoder.output_projection.weight"):
        tensors[name] = tensors[name] * 1.1


PRE_NORM = {"encoder_normalize_before": True, "decoder_normalize_before": True}
UNSHARED = {"share_all_embeddings": False, "share_decoder_input_output_embed": False}


@pytest.mark.parametrize(
    ("settings", "edit", "expected"),
    [
        (
            {"encoder_layers": 2, "decoder_layers": 3},
            None,
            {"encoder.steps": 2, "decoder.steps": 3},
        ),
        ({"encoder_halting": False}, drop(r"^encoder\.halting"), {"encoder.gate_width": 0}),
        (
            {"decoder_attn_k": 9, "encoder_ff_k": None},
            None,
            {"decoder.attention_top_k": 6, "encoder.ff_top_k": 6},
        ),
        ({"activation_fn": "relu"}, None, {"activation": "relu"}),
        ({"no_scale_embedding": True}, None, {"scale_embeddings": False}),
        ({"no_token_positional_embeddings": True}, None, {"add_positions": False}),
        (
            PRE_NORM,
            add_final_norms("encoder", "decoder"),
            {"decoder.pre_norm": True, "decoder.final_norm": True},
        ),
        (
            PRE_NORM | {"no_decoder_final_norm": True},
            add_final_norms("encoder"),
            {"decoder.final_norm": False},
        ),
        (UNSHARED, untie, {"tie_source_embedding": False, "tie_output_embedding": False}),
        (
            {"share_all_embeddings": False},
            None,
            {"tie_source_embedding": False, "tie_output_embedding": True},
        ),
        (
            {"max_source_positions": 30, "max_target_positions": None},
            None,
            {"encoder.max_positions": 30, "decoder.max_positions": 1024},
        ),
        (
            {"arch": "moa_transformer_base"},
            lambda t: t.update({n: v.half() for n, v in t.items()}),
            {"decoder.width": 64},
        ),
    ],
)
def test_every_supported_setting_is_kept_and_runs(convert, settings, edit, expected):
    folder = convert(settings, edit)
    for path, value in expected.items():
        stack, _, name = path.rpartition(".")
        assert (
            getattr(getattr(folder.config.shape, stack) if stack else folder.config.shape, name)
            == value
        )
    reference = load_reference(folder)
    sequence = Sequence(id=0, source_ids=SENTENCES[3]["source_ids"], threshold=0.9, max_tokens=5)
    assert_matches_reference(
        reference, sequence, make_engine(reference, "native").run([sequence])[0], 1e-3
    )


@pytest.mark.parametrize(
    "setting",
    [
        *({f"{stack}_learned_pos": True} for stack in ("encoder", "decoder")),
        *(
            {name: True}
            for name in ("layernorm_embedding", "cross_self_attention", "no_cross_attention")
        ),
        {"adaptive_softmax_cutoff": "10,20"},
        {"activation_fn": "tanh"},
        {"arch": "transformer"},
        {"head_dim": 5},
        {"decoder_layers": "six"},
    ],
)
def test_an_unsupported_setting_is_refused_by_name(refused, setting):
    refused(next(iter(setting)), setting)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (drop(re.escape(ROUTER)), f"{ROUTER} is missing"),
        (drop("embed_tokens"), "embed_tokens.weight is missing"),
        (
            lambda t: t.update({ROUTER: t[ROUTER][:, :9]}),
            rf"{ROUTER} has shape \[6, 9\], not \[6, 64\]",
        ),
        (lambda t: t[ROUTER][0].fill_(float("nan")), f"{ROUTER} holds NaN"),
        (lambda t: t[ROUTER][0, 0].fill_(float("inf")), f"{ROUTER} holds NaN or infinite"),
        (lambda t: t.update({ROUTER: t[ROUTER].long()}), "not floating-point"),
        (lambda t: t.update({ROUTER: "weights"}), "is not a tensor"),
        (
            lambda t: t.update({"decoder.project_out.weight": torch.ones(2)}),
            "project_out.weight is not part",
        ),
        (untie, "differs from the embedding"),
    ],
)
def test_a_bad_tensor_is_refused_by_name(refused, edit, complaint):
    refused(complaint, edit=edit)


@pytest.mark.parametrize("kept", [0, 3, 1000, 500_000, -10])
def test_a_truncated_file_is_refused(refused, tmp_path, kept):
    (tmp_path / "cut.pt").write_bytes((CONFORMANCE / "checkpoint.pt").read_bytes()[:kept])
    refused(r"cut\.pt: truncated", checkpoint=tmp_path / "cut.pt")


def test_a_pickle_that_names_other_code_is_refused_and_not_run(refused, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    refused(r"names other code \(\w+\.mkdir\)", {"extra": Payload()})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [torch.ones(3), {"weights": 1}, {"cfg": None, "model": {}}])
def test_another_kind_of_torch_file_is_refused(refused, tmp_path, content):
    torch.save(content, tmp_path / "other.pt")
    refused("not a fairseq checkpoint", checkpoint=tmp_path / "other.pt")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (DICTIONARY + "extra 1\n", "289 symbols, but the encoder's embedding has 288"),
        (DICTIONARY.replace("▁the 107468", "▁the"), "line 2: expected 'symbol count'"),
        (DICTIONARY.replace("▁the 107468", ", 5"), "line 2: ',' is in the dictionary twice"),
    ],
    ids=["size", "line", "duplicate"],
)
def test_a_wrong_dictionary_is_refused(refused, tmp_path, text, complaint):
    (tmp_path / "dict.txt").write_text(text, encoding="utf-8")
    refused(complaint, source_dict=tmp_path / "dict.txt")


def test_wrong_tokenizer_arguments_are_refused(refused):
    refused("not a SentencePiece model", sentencepiece=CONFORMANCE / "dict.txt")
    refused("#version: 0.2", sentencepiece=None, bpe_codes=CONFORMANCE / "dict.txt")
    refused("exactly one", sentencepiece=None)
    refused("No such file", sentencepiece=CONFORMANCE / "absent.model")


def test_a_windows_dictionary_with_an_overwrite_flag_is_read(convert, tmp_path, caplog):
    text = DICTIONARY.replace("madeupword0002 0", ", 1 #fairseq:overwrite")
    (tmp_path / "dict.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
    vocabulary = convert(source_dict=tmp_path / "dict.txt").load_tokenizer().vocabularies["source"]
    assert vocabulary.ids([",", "▁the"]) == [287, 5]
    assert not caplog.records


def test_a_dictionary_of_other_pieces_gets_a_warning(convert, tmp_path, caplog):
    (tmp_path / "dict.txt").write_text("".join(f"word{i} 1\n" for i in range(284)))
    convert(source_dict=tmp_path / "dict.txt")
    assert "only 0 of the 284 pieces" in caplog.text


def test_an_existing_folder_is_never_overwritten(convert, tmp_path):
    convert()
    with pytest.raises(SutError, match="already exists"):
        convert({"decoder_layers": 2})
    assert open_folder(tmp_path / "out").config.shape.decoder.steps == 6


def test_the_moses_pipeline_with_separate_dictionaries(convert, tmp_path):
    (tmp_path / "codes").write_text("#version: 0.2\nf o\nfo x</w>\n@ -\n@- @</w>\no l\nol d</w>\n")
    source = ["fox", "@-@", "old", "&@@", "a@@", "m@@", "p@@", ";", ".", "fo@@", "x@@", "y"]
    target = ["Fu@@", "chs", "@-@", "Bau", "&amp;", ",", "."]
    for name, symbols, size in (("source", source, 284), ("target", target, 96)):
        filled = symbols + [f"madeupword{i:04}" for i in range(size - len(symbols))]
        (tmp_path / name).write_text("".join(f"{symbol} 1\n" for symbol in filled))

    def shrink_target(tensors):
        for name in ("decoder.embed_tokens.weight", "decoder.output_projection.weight"):
            tensors[name] = tensors[name][:100]

    files = {"source_dict": tmp_path / "source", "target_dict": tmp_path / "target"}
    folder = convert(
        UNSHARED, shrink_target, sentencepiece=None, bpe_codes=tmp_path / "codes", **files
    )
    tokenizer = folder.load_tokenizer()
    pieces = [source[i - 4] for i in tokenizer.encode("old-fox & foxy.", "source").ids]
    assert pieces == ["old", "@-@", "fox", "&@@", "a@@", "m@@", "p@@", ";", "fo@@", "x@@", "y", "."]
    assert tokenizer.decode([4, 5, 6, 7, 9, 8, 7, 10, 2]) == "Fuchs-Bau, & Bau."
    assert json.loads((folder.path / "config.json").read_text())["tokenizer"] == "moses-bpe"

    *deltas, reply = sut_runtime.load(folder.path).translate(
        "old fox.", stream=True, details=True, raw=True, max_tokens=6
    )
    result = reply["results"][0]
    assert [delta["delta"] for delta in deltas] == [result["text"]]
    assert [token["text"] for token in result["input_tokens"]] == ["old", "fox", ".", "</s>"]
