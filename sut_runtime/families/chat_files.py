"""The files in which a pretrained language model keeps its tokenizer, template and settings."""

import json
import logging
import re
from pathlib import Path

from sut_kernels.spec import ModelSpec
from sut_runtime.errors import InvalidValueError, ModelError
from sut_runtime.families import huggingface as hf
from sut_runtime.files import blaming
from sut_runtime.records import build, option
from sut_runtime.text.call_format import CallFormat
from sut_runtime.text.chat_template import ChatTemplate
from sut_runtime.text.chat_tokenizer import ChatTokenizer

logger = logging.getLogger(__name__)

GENERATION_FILE = "generation_config.json"
_SETTINGS_FILE, _TEMPLATE_FILE = "tokenizer_config.json", "chat_template.jinja"
TEXT_FILES = ([hf.TOKENIZER_FILE], [_SETTINGS_FILE], [_TEMPLATE_FILE], [GENERATION_FILE])

_MAX_ENDS = 16
_PREPENDS = re.compile(rb'"type":\s*"Prepend"')


class _Generation(hf.HubRecord):
    eos_token_id: int | list[int] | None = None


class _Sampling(hf.HubRecord):
    """The sampling settings that vLLM takes from the file, with the ranges that a request has."""

    temperature: float = option(1.0, ge=0, le=100)
    top_k: int = option(0, ge=0)
    top_p: float = option(1.0, gt=0, le=1)
    repetition_penalty: float = option(1.0, gt=0, le=100)
    min_p: float = option(0.0, ge=0, le=0)  # not implemented, so any value but 0 is warned of


class _Token(hf.HubRecord):
    content: str


class _NamedTemplate(hf.HubRecord):
    name: str
    template: str


class _Settings(hf.HubRecord):
    bos_token: str | _Token | None = None
    eos_token: str | _Token | None = None
    pad_token: str | _Token | None = None
    unk_token: str | _Token | None = None
    add_bos_token: bool = False
    tokenizer_class: str = ""
    legacy: bool = False
    chat_template: str | list[_NamedTemplate] | None = None

    @property
    def named_tokens(self) -> dict[str, str]:
        names = ("bos_token", "eos_token", "pad_token", "unk_token")
        tokens = {name: getattr(self, name) for name in names}
        return {name: getattr(token, "content", token) for name, token in tokens.items() if token}


def read_ends(folder: Path, from_config: int | list[int] | None) -> list[int]:
    """Collects the end tokens from every file. A chat model's end of turn is often in only one."""
    ends: list[int] = []
    for ids in (from_config, hf.read_record(_Generation, folder / GENERATION_FILE).eos_token_id):
        ends += [ids] if isinstance(ids, int) else ids or []
    text = hf.read_record(_Settings, folder / _SETTINGS_FILE).named_tokens.get("eos_token")
    if text is not None and (folder / hf.TOKENIZER_FILE).exists():
        with blaming(folder / hf.TOKENIZER_FILE) as path:
            described = json.loads(path.read_bytes())
            added = described.get("added_tokens") if isinstance(described, dict) else None
        tokens = [token for token in added or [] if isinstance(token, dict)]
        ends += [t["id"] for t in tokens if t.get("content") == text and type(t.get("id")) is int]
    if not 0 < len(set(ends)) <= _MAX_ENDS:
        raise ModelError(
            f"{folder} names {len(set(ends))} end tokens; set 1 to {_MAX_ENDS} as eos_token_id"
        )
    return list(dict.fromkeys(ends))


def read_sampling_defaults(folder: Path) -> dict[str, float]:
    """Reads the defaults in generation_config.json, and warns of any that cannot be used."""
    with blaming(folder / GENERATION_FILE) as path:
        settings = json.loads(path.read_bytes()) if path.exists() else {}
    defaults: dict[str, float] = {}
    for name in _Sampling.model_fields:
        try:
            checked = build(_Sampling, {name: settings.get(name)})
        except InvalidValueError as error:
            logger.warning("%s: %s; the model is served without that default", path, error)
        else:
            defaults |= checked.model_dump(exclude_unset=True, exclude={"min_p"})
    return defaults


def read_tokenizer(folder: Path, spec: ModelSpec, call_format: CallFormat) -> ChatTokenizer:
    settings = hf.read_record(_Settings, folder / _SETTINGS_FILE)
    source = settings.chat_template
    if isinstance(source, list):
        source = next((named.template for named in source if named.name == "default"), None)
    if (folder / _TEMPLATE_FILE).exists():
        with blaming(folder / _TEMPLATE_FILE) as path:
            source = path.read_text("utf-8-sig")
    if not (folder / hf.TOKENIZER_FILE).exists():
        raise ModelError(f"{folder} has no tokenizer: {hf.TOKENIZER_FILE}")
    with blaming(folder / hf.TOKENIZER_FILE) as path:
        content = path.read_bytes()
        # Llama 2's file puts a space after every special token, which `transformers` undoes.
        is_llama_2 = (
            settings.tokenizer_class.startswith("Llama") and _PREPENDS.search(content) is not None
        )
        return ChatTokenizer(
            content,
            spec.decoder.vocab_size,
            spec.special_tokens.ends,
            settings.named_tokens,
            None if source is None else ChatTemplate(source),
            call_format,
            adds_start=settings.add_bos_token,
            space_at_start_only=is_llama_2 and not settings.legacy,
        )
