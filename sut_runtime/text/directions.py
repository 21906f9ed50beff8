"""The languages that a model translates between, and how it is told which ones are meant."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from sut_runtime.text.language_tags import TagIndex


class Prompt(NamedTuple):
    source_prefix: Sequence[int] = ()  # before the source: a task prefix or a language token
    target_prefix: Sequence[int] = ()  # after the decoder's start, and no part of the output


class Match(NamedTuple):
    misfit: int  # 0 if the model has just the languages that were asked for
    source: str
    target: str


class Directions:
    def __init__(
        self,
        targets: Mapping[str, Sequence[str]],
        prompt: Callable[[str, str], Prompt] = lambda source, target: Prompt(),
    ) -> None:
        """`targets` is by source, in BCP 47. `prompt` is given a source and one of its targets."""
        self._targets, self.prompt = targets, prompt
        self.sources = list(targets)
        self.languages: list[str] | None = None  # set if each translates into all the others
        self._source_index = TagIndex(targets)
        self._target_index = TagIndex({t: None for into in targets.values() for t in into})

    @classmethod
    def among(cls, codes: Iterable[str], prompt: Callable[[str, str], Prompt]) -> "Directions":
        """English comes first, which makes it the default source."""
        languages = sorted(codes, key=lambda code: code != "en")
        directions = cls(dict.fromkeys(languages, languages), prompt)
        directions.languages = languages
        return directions

    def targets(self, source: str) -> list[str]:
        return [t for t in self._targets[source] if self._has(source, t)]

    def pairs(self) -> list[tuple[str, str]]:
        return [(source, target) for source in self.sources for target in self.targets(source)]

    def sources_like(self, code: str) -> list[str]:
        return [source for _, source in self._source_index.matches(code, as_source=True)]

    def match(self, source: str | None, target: str | None) -> Match | None:
        """The direction that fits best. A language that is not given is the first that will do."""
        if source is None:
            sources = [(0, own) for own in self.sources]
        else:
            sources = self._source_index.matches(source, as_source=True)
        targets = None if target is None else self._target_index.matches(target)
        if self.languages and source is not None and targets:
            sources, targets = sources[:1], targets[:1]  # a second choice is not another language
        best: Match | None = None
        for source_misfit, own in sources:
            choices = [(0, t) for t in self.targets(own)[:1]] if targets is None else targets
            for target_misfit, into in choices:
                match = Match(source_misfit + target_misfit, own, into)
                if self._has(own, into) and (best is None or match.misfit < best.misfit):
                    best = match
            if best is not None and best.misfit == 0:
                break
        return best

    def _has(self, source: str, target: str) -> bool:
        return target != source if self.languages else target in self._targets[source]
