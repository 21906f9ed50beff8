"""Tiny models of each family with random weights, saved by `transformers` in its own layout.

Encoder and decoder differ in depth, and where the family allows it in heads and feed-forward width.
"""

import io
import json
import shutil
from pathlib import Path

import safetensors.torch
import sentencepiece
import torch
import transformers

LINES = [
    *(Path(__file__).parents[1] / "data/format-1/pairs.tsv").read_text("utf-8").split("\n")[:200],
    "translate English to German: translate English to French: translate English to Romanian:",
    "The quick brown fox jumps over the lazy dog, X0123456789. Where is it? <s> </s>",
]
NLLB_LANGUAGES = ["arb_Arab", "deu_Latn", "eng_Latn", "srp_Cyrl", "zho_Hans", "zho_Hant"]
TASKS = {
    f"translation_en_to_{code}": {"prefix": f"translate English to {name}: "}
    for code, name in (("de", "German"), ("fr", "French"))
}
_BART_SIZES = {
    "d_model": 24,
    "encoder_layers": 2,
    "decoder_layers": 3,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 3,
    "encoder_ffn_dim": 40,
    "decoder_ffn_dim": 28,
    "max_position_embeddings": 128,
    "scale_embedding": True,
}


def train_pieces(path, size=90, lines=LINES, **options):
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=written,
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(written.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
    return [processor.id_to_piece(i) for i in range(len(processor))]


def save_random(kind, config, folder, *, untie=()):
    """Every tensor matters: none is left at the zeros or ones that would hide a fault."""
    torch.manual_seed(0)
    model = kind(config).requires_grad_(False)
    for name in untie:
        module = model.get_submodule(name)
        module.weight = torch.nn.Parameter(module.weight.clone(), requires_grad=False)
    for name, tensor in model.state_dict().items():
        if "embed_positions" in name:
            continue
        if "norm.weight" in name:
            tensor.normal_(1, 0.2)
        else:
            tensor.normal_(0, 0.2 if "bias" in name else 1.3 * tensor.shape[-1] ** -0.5)
    model.save_pretrained(folder)
    return folder


def add_stale_output_matrix(folder):
    """Save a random `lm_head.weight` beside the embedding that the config ties it to."""
    path = folder / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    names = ("model.decoder.embed_tokens", "model.embed_tokens", "model.shared", "shared")
    embedding = next(tensors[f"{name}.weight"] for name in names if f"{name}.weight" in tensors)
    stale = torch.randn(embedding.shape, generator=torch.Generator().manual_seed(1))
    safetensors.torch.save_file(tensors | {"lm_head.weight": stale}, path)


def edit_json(path, **changes):
    """None removes a key."""
    data = json.loads(path.read_text("utf-8")) | changes
    path.write_text(json.dumps({k: v for k, v in data.items() if changes.get(k, 0) is not None}))


def _t5(folder, vocab_size, *, tied, **settings):
    config = transformers.T5Config(
        vocab_size=vocab_size,
        d_model=24,
        d_kv=10,
        d_ff=40,
        num_heads=3,
        num_layers=2,
        relative_attention_num_buckets=8,
        relative_attention_max_distance=12,
        tie_word_embeddings=tied,
        **{"decoder_start_token_id": 0, "num_decoder_layers": 3} | settings,
    )
    kind = transformers.T5ForConditionalGeneration
    return save_random(kind, config, folder, untie=[] if tied else ["lm_head"])


def t5(folder, *, tied=True, **settings):
    pieces = train_pieces(folder / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    return _t5(folder, len(pieces) + 7, tied=tied, task_specific_params=TASKS, **settings)


def t5_1_1(folder):
    """With only a tokenizer.json, as `transformers` 5 saves it."""
    t5(folder, tied=False, feed_forward_proj="gated-gelu")
    transformers.T5Tokenizer.from_pretrained(folder, extra_ids=4).save_pretrained(folder)
    (folder / "spiece.model").unlink()
    return folder


def madlad(folder):
    tokens = ["<2de>", "<2en>", "<2fr_CA>", "<2fr>", "<2zh>", "<2zh_Hant>", "<2translate>"]
    ids = {"unk_id": 0, "bos_id": -1, "pad_id": 1, "eos_id": 2}
    pieces = train_pieces(folder / "spiece.model", user_defined_symbols=tokens, **ids)
    special = {"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 0}
    _t5(folder, len(pieces), tied=False, feed_forward_proj="gated-gelu", **special)
    # As `transformers` 4 wrote it.
    edit_json(folder / "config.json", tie_word_embeddings=False, scale_decoder_outputs=None)
    return folder


def marian(folder, source="en", target="de", tokens=(), *, separate=False, **settings):
    ours = train_pieces(folder / "source.spm")[3:]
    theirs = train_pieces(folder / "target.spm", 70, model_type="bpe")[3:]

    def write_vocabulary(name, pieces):
        symbols = ["</s>", "<unk>", *dict.fromkeys(pieces), "<pad>"]
        if separate:
            symbols.insert(2, symbols.pop())
        (folder / name).write_text(json.dumps({symbol: i for i, symbol in enumerate(symbols)}))
        return len(symbols)

    size = write_vocabulary("vocab.json", [*tokens, *ours, *([] if separate else theirs)])
    target_size = write_vocabulary("target_vocab.json", theirs) if separate else size
    languages = {"source_lang": source, "target_lang": target, "separate_vocabs": separate}
    (folder / "tokenizer_config.json").write_text(json.dumps(languages))
    pad = 2 if separate else size - 1
    return marian_weights(
        folder,
        vocab_size=size,
        decoder_vocab_size=target_size,
        share_encoder_decoder_embeddings=not separate,
        pad_token_id=pad,
        decoder_start_token_id=pad,
        eos_token_id=0,
        **{"activation_function": "swish"} | settings,
    )


def marian_weights(folder, **settings):
    config = transformers.MarianConfig(**_BART_SIZES | settings)
    return save_random(transformers.MarianMTModel, config, folder)


def marian_many(folder):
    tokens = [">>fra<<", ">>cmn_Hant<<", ">>por<<"]
    return marian(folder, "en", "mul", tokens, activation_function="relu")


def marian_separate(folder):
    return marian(folder, separate=True)


def _m2m100(folder, vocab_size):
    config = transformers.M2M100Config(vocab_size=vocab_size, **_BART_SIZES)
    return save_random(transformers.M2M100ForConditionalGeneration, config, folder)


def m2m100(folder):
    pieces = train_pieces(folder / "sentencepiece.bpe.model", model_type="bpe")
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *reversed(pieces[3:])]
    (folder / "vocab.json").write_text(json.dumps({s: i for i, s in enumerate(symbols)}))
    files = (str(folder / name) for name in ("vocab.json", "sentencepiece.bpe.model"))
    transformers.M2M100Tokenizer(*files).save_pretrained(folder)
    return _m2m100(folder, len(symbols) + 108)


def nllb_pieces(folder):
    """With a SentencePiece model and a list of languages, and no tokenizer.json."""
    pieces = train_pieces(folder / "sentencepiece.bpe.model", model_type="bpe")
    listed = json.dumps({"additional_special_tokens": NLLB_LANGUAGES})
    (folder / "special_tokens_map.json").write_text(listed)
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "NllbTokenizer"}')
    return _m2m100(folder, len(pieces) + len(NLLB_LANGUAGES) + 4)


def nllb(folder):
    """The same, as `transformers` 5 saves it again."""
    converted = transformers.NllbTokenizer.from_pretrained(nllb_pieces(folder))
    model = json.loads(converted.backend_tokenizer.to_str())["model"]
    added = {token: i for i, token in enumerate(NLLB_LANGUAGES, len(model["vocab"]))}
    merges = list(map(tuple, model["merges"]))
    transformers.NllbTokenizer(
        vocab=model["vocab"] | added, merges=merges, extra_special_tokens=NLLB_LANGUAGES
    ).save_pretrained(folder)
    for name in ("sentencepiece.bpe.model", "special_tokens_map.json"):
        (folder / name).unlink()
    return folder


def cut_into_draft(large, small, blocks, **config):
    """Saves a model's first decoder layer as its draft. `blocks` starts those layers' names.

    The later layers are weakened, so that the two agree on many tokens, but not on all.
    """
    tensors = safetensors.torch.load((large / "model.safetensors").read_bytes())
    later = {n for n in tensors if n.startswith(blocks) and not n.startswith(f"{blocks}0.")}
    for name in later:
        if name.endswith((".o_proj.weight", ".down_proj.weight", ".o.weight", ".wo.weight")):
            tensors[name] *= 0.15
    safetensors.torch.save_file(tensors, large / "model.safetensors")
    shutil.copytree(large, small)
    kept = {name: tensor for name, tensor in tensors.items() if name not in later}
    safetensors.torch.save_file(kept, small / "model.safetensors")
    edit_json(small / "config.json", **config)
    return large, small


def t5_with_draft(root):
    large = t5(root / "t5-large", num_decoder_layers=8)
    return cut_into_draft(large, root / "t5-draft", "decoder.block.", num_decoder_layers=1)


def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / folder.name)
