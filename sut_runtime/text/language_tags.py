"""Makes BCP 47 language tags from a model's codes, and matches a request's tags to them."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

_MAX_LENGTH = 64
# CLDR's aliases lack these codes, or merge them with languages that models keep apart.
_STANDARD = {"tgl": "tl", "twi": "tw", "iw": "he", "in": "id", "ji": "yi", "jw": "jv"}
_STANDARD |= {"ns": "nso"}  # M2M100's own code for Northern Sotho
# Codes that stand for a language with a region or a script: Opus-MT's, then LibreTranslate's two.
_COMPOUND = {"pob": "pt-br", "pb": "pt-br", "zt": "zh-hant"}
# Tags that differ, but that callers use for one another.
_SAME = {"fil": "tl", "no": "nb", "Hang": "Kore"}
# NLLB names the one variety that it has of Pashto, Quechua, Fula and Dinka.
_SAME |= {"pbt": "ps", "quy": "qu", "fuv": "ff", "dik": "din"}


class Tag(NamedTuple):
    language: str
    script: str
    rest: str  # the region, and any variants

    @property
    def written_in(self) -> str:
        """The script that it names, or else the language's usual one, or "" if none is known."""
        likely = _cldr("likely_subtags")
        region = self.rest.partition("-")[0]
        usual = likely.get(f"{self.language}_{region}") or likely.get(self.language) or "_"
        script = self.script or usual.split("_")[1]
        return _SAME.get(script, script)


def parse_tag(code: str) -> Tag:
    """Read a code in any case, with hyphens or underscores. `deu_Latn` is German, as `de` is."""
    return _parse_tag(code[:_MAX_LENGTH])


@functools.lru_cache(4096)
def _parse_tag(code: str) -> Tag:
    first, *others = re.split("[-_]", code.lower())
    language, *implied = _COMPOUND.get(first, first).split("-")
    others = implied + others
    scripted = others and len(others[0]) == 4 and others[0].isalpha()
    script = others.pop(0).title() if scripted else ""
    alias = _cldr("language_aliases").get(language, "") if len(language) == 3 else ""
    language = _STANDARD.get(language) or (alias if len(alias) == 2 else language)
    rest = "-".join(part.upper() if len(part) == 2 else part for part in others)
    return Tag(language, script, rest)


def standard_codes(model_codes: Iterable[str]) -> dict[str, str]:
    """Map BCP 47 tags to a model's codes. Of two codes with the same tag, the first is kept.

    A script is left out if it is the language's usual one, and the model has no other.
    """
    tags = {code: parse_tag(code) for code in model_codes}
    written = {(tag.language, tag.written_in) for tag in tags.values()}
    scripts = Counter(language for language, _ in written)
    codes: dict[str, str] = {}
    for code, tag in tags.items():
        plain = tag._replace(script="")
        if scripts[tag.language] == 1 and plain.written_in in ("", tag.written_in):
            tag = plain
        codes.setdefault("-".join(filter(None, tag)), code)
    return codes


def standard_code(model_code: str) -> str:
    return next(iter(standard_codes([model_code])))


class TagIndex:
    """An index of the tags that are served, which finds those that fit a requested one."""

    def __init__(self, codes: Iterable[str]) -> None:
        self._by_language: dict[str, dict[str, Tag]] = {}
        for code in codes:
            tag = parse_tag(code)
            self._by_language.setdefault(_SAME.get(tag.language, tag.language), {})[code] = tag

    def matches(self, code: str, *, as_source: bool = False) -> list[tuple[int, str]]:
        """List the served tags that fit as (misfit, tag), best first. A misfit of 0 is exact.

        A region falls back to its language. A script does not, whether the code names it or its
        region implies it, as in `zh-TW`. Reading asks less than writing, so `as_source` refuses
        only a script that is named, and lets plain `zh` read both forms of Chinese.
        """
        wanted, found = parse_tag(code), []
        language = _SAME.get(wanted.language, wanted.language)
        for served, tag in self._by_language.get(language, {}).items():
            other_script = tag.written_in not in ("", wanted.written_in)
            if as_source:
                reads_both = (tag.language, tag.script, wanted.script) == ("zh", "", "Hant")
                needs_script = bool(wanted.script) and not reads_both
            else:
                needs_script = bool(wanted.script or wanted.rest)
            if other_script and needs_script:
                continue
            region = 0 if tag.rest == wanted.rest else 2 if tag.rest else 1
            misfit = 6 * other_script + 2 * region + (tag.language != wanted.language)
            found.append((0 if served.lower() == code.lower() else misfit, served))
        return sorted(found, key=lambda pair: (pair[0], pair[1].lower() != code.lower()))


def language_name(code: str) -> str:
    """Return the language's name in English, or the code itself if it has none."""
    from babel import Locale

    english, tag = Locale("en"), parse_tag(code)
    whole = "_".join(filter(None, tag)) if code in _COMPOUND else code.replace("-", "_")
    if (name := english.languages.get(whole)) is not None:
        return str(name)
    name = english.languages.get(tag.language, code)
    return f"{name} ({english.scripts[tag.script]})" if tag.script in english.scripts else str(name)


@functools.cache
def _cldr(table: Literal["language_aliases", "likely_subtags"]) -> Mapping[str, str]:
    from babel.core import get_global

    return get_global(table)
