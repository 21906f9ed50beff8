"""Tiny language models with random weights, saved by `transformers` in its own layout."""

import json
from pathlib import Path

import tokenizers
import transformers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.families.tiny import LINES, cut_into_draft, edit_json, save_random

OURO = Path(__file__).parents[1] / "data" / "ouro"
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|begin|>"]
TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
    {%- if message.role == 'system' and not loop.first %}
        {{- raise_exception('a system message must come first') }}
    {%- endif %}
    {{- '<|im_start|>' + message.role + '\n' + message.content | trim + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' + ('' if thinking | default(true) else 'Briefly: ') }}
{%- endif %}"""
OWN_SAMPLING = {"temperature": 0.3, "top_k": 5, "top_p": 0.8, "repetition_penalty": 1.3}
NEUTRAL_SAMPLING = {"temperature": 1, "top_k": 0, "top_p": 1, "repetition_penalty": 1}
_SIZES = {
    "hidden_size": 48,
    "intermediate_size": 56,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "eos_token_id": 0,
    "bos_token_id": 3,
    "pad_token_id": 0,
}
_EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2}


def _byte_level():
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=330, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(LINES, trainer)
    return tokenizer


def _with_pieces():
    """As Llama 2's: ▁ for a space, and bytes for what it lacks."""
    symbols = [
        *SPECIAL,
        *(f"<0x{byte:02X}>" for byte in range(256)),
        *"▁abcdefghijklmnopqrstuvwxyz",
    ]
    merges = [("▁", "d"), ("o", "g"), ("▁d", "og"), ("▁", "▁")]
    ids = {symbol: i for i, symbol in enumerate([*symbols, *map("".join, merges)])}
    tokenizer = tokenizers.Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return tokenizer


def _save(folder, kind, tokenizer, *, adds_start=False, **settings):
    named = {"eos_token": "<|im_end|>"}
    if adds_start:
        named["bos_token"] = "<|begin|>"
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<|begin|> $A", special_tokens=[("<|begin|>", 3)]
        )
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=tokenizer.get_vocab_size(), **_SIZES | settings
    )
    save_random(getattr(transformers, f"{kind}ForCausalLM"), config, folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(named | {"chat_template": TEMPLATE}))
    return folder


def llama_2(folder):
    rope = {"rope_type": "linear", "factor": 2.0, "rope_theta": 10000.0}
    biases = {"attention_bias": True, "mlp_bias": True}
    return _save(folder, "Llama", _with_pieces(), adds_start=True, rope_parameters=rope, **biases)


def llama_3(folder):
    rope = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope |= {"original_max_position_embeddings": 512, "rope_theta": 50000.0}
    settings = {"rope_parameters": rope, "tie_word_embeddings": True, "head_dim": 24}
    return _save(folder, "Llama", _byte_level(), adds_start=True, **settings)


def qwen2(folder):
    return _save(folder, "Qwen2", _byte_level(), num_key_value_heads=1, tie_word_embeddings=True)


def qwen3(folder):
    return _save(folder, "Qwen3", _byte_level(), head_dim=20)


def granite(folder):
    settings = {"embedding_multiplier": 3.0, "attention_multiplier": 0.2, "logits_scaling": 0.6}
    settings |= {"residual_multiplier": 0.4, "attention_bias": True, "tie_word_embeddings": True}
    return _save(folder, "GraniteMoe", _byte_level(), **_EXPERTS, **settings)


def mixtral(folder):
    return _save(folder, "Mixtral", _with_pieces(), adds_start=True, **_EXPERTS)


def qwen3_moe(folder):
    """Its experts' probabilities are not normalised, unlike those of the other two mixtures."""
    settings = {"num_experts": 11, "num_experts_per_tok": 3, "moe_intermediate_size": 20}
    return _save(folder, "Qwen3Moe", _byte_level(), head_dim=20, **settings)


def with_draft(root):
    """The folders of a model, `large`, and of its draft, `small`."""
    large = _save(root / "large", "Llama", _byte_level(), num_hidden_layers=8)
    return cut_into_draft(large, root / "small", "model.layers.", num_hidden_layers=1)


def with_sampling(folder):
    """With sampling defaults of its own, and a template that reads Qwen3's switch for thinking."""
    edit_json(qwen3(folder) / "generation_config.json", do_sample=True, **OWN_SAMPLING)
    template = TEMPLATE.replace("thinking", "enable_thinking")
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    return folder
