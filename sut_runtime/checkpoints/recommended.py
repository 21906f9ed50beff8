"""The models that are used when none is named, and those that are recommended."""

from typing import NamedTuple

from sut_runtime.families.m2m100 import M2M100_LANGUAGES
from sut_runtime.text.language_tags import language_name, parse_tag

DEFAULT_CASCADE = "en-de-cascade"
DEFAULT_TRANSLATOR = "google-t5/t5-base"
DEFAULT_TRANSLATORS = (DEFAULT_CASCADE, DEFAULT_TRANSLATOR)
CASCADE_DOWNLOADS = ("google-t5/t5-small", DEFAULT_TRANSLATOR)
MULTILINGUAL = "facebook/m2m100_418M"
OPUS_PREFIX = "Helsinki-NLP/opus-mt-"

_DEFAULT_TARGETS = ("de", "fr", "ro")


class Choice(NamedTuple):
    model: str
    languages: str
    size_mb: int  # of its weights, roughly
    licence: str


CASCADE_CHOICE = Choice(DEFAULT_CASCADE, "en to de (default)", 1130, "Apache-2.0")
BUNDLED_CHOICES = (
    Choice("en-de", "en to de (demonstration)", 8, "Apache-2.0"),
    Choice("stories", "en stories (demonstration)", 3, "Apache-2.0"),
    Choice("logic", "formulas (demonstration)", 1, "Apache-2.0"),
)
HUB_CHOICES = (
    Choice(DEFAULT_TRANSLATOR, "en to de, fr, ro (default)", 890, "Apache-2.0"),
    Choice("google-t5/t5-small", "en to de, fr, ro", 240, "Apache-2.0"),
    Choice(MULTILINGUAL, "any two of 100", 1900, "MIT"),
    Choice("facebook/nllb-200-distilled-600M", "any two of 200", 2500, "CC BY-NC 4.0"),
    Choice("google/madlad400-3b-mt", "into 400", 11800, "Apache-2.0"),
    Choice("HuggingFaceTB/SmolLM2-135M-Instruct", "chat in en", 270, "Apache-2.0"),
    Choice("ibm-granite/granite-3.1-1b-a400m-instruct", "chat in 12", 2700, "Apache-2.0"),
    Choice("Qwen/Qwen3-0.6B", "chat in many", 1500, "Apache-2.0"),
)


def opus_choice(source: str, target: str) -> Choice:
    name = f"{OPUS_PREFIX}{source}-{target}"
    return Choice(name, f"{source} to {target}", 300, "see its card")


def is_language(code: str) -> bool:
    language = parse_tag(code).language
    return language.isalpha() and language_name(language) != language


def is_default_direction(source: str, target: str) -> bool:
    return parse_tag(source).language == "en" and parse_tag(target).language in _DEFAULT_TARGETS


def opus_model(source: str, target: str) -> str:
    """The id that an Opus-MT model for this direction has, if there is one."""
    return opus_choice(parse_tag(source).language, parse_tag(target).language).model


def advice_for(source: str, target: str) -> str:
    """Returns a sentence that recommends a model for a direction, or "" if none could serve it."""
    same = parse_tag(source).language == parse_tag(target).language
    if same or not (is_language(source) and is_language(target)):
        return ""
    if is_default_direction(source, target):
        models = DEFAULT_TRANSLATOR
    else:
        models = f"{opus_model(source, target)} if Hugging Face has it"
        if {parse_tag(source).language, parse_tag(target).language} <= {*M2M100_LANGUAGES.split()}:
            models += f", or else {MULTILINGUAL}"
    return f"For this direction, serve {models}; `sut models` lists the choices"
