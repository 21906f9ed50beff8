"""The languages that a model translates between, and how it is told which ones are meant."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from sut_runtime.text.language_tags import TagIndex


class Prompt(NamedTuple):
    source_prefix: Sequence[int] = ()  # before the source: a task prefix or a language token
    target_prefix: Sequence[int] = ()  # after the decoder's start token; not part of the output


class Match(NamedTuple):
    misfit: int  # 0 if the model has exactly the languages that were asked for
    source: str
    target: str


class Directions:
    def __init__(
        self,
        targets: Mapping[str, Sequence[str]],
        prompt: Callable[[str, str], Prompt] = lambda source, target: Prompt(),
    ) -> None:
        """`targets` has each source's targets, as BCP 47 tags. `prompt` is given such a pair."""
        self._targets, self.prompt = targets, prompt
        self.sources = list(targets)
        self.languages: list[str] | None = None  # set if each translates into all the others
        self._source_index = TagIndex(targets)
        self._target_index = TagIndex({t: None for into in targets.values() for t in into})

    @classmethod
    def among(cls, codes: Iterable[str], prompt: Callable[[str, str], Prompt]) -> "Directions":
        """Allow every pair of these languages. English comes first, as the default source."""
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
        """Return the direction that fits best. A language left out is the first that will do."""
        if source is None:
            sources = [(0, served) for served in self.sources]
        else:
            sources = self._source_index.matches(source, as_source=True)
        targets = None if target is None else self._target_index.matches(target)
        if self.languages and source is not None and targets:
            # Keep the best of each, or a language would match a variant of itself as its target.
            sources, targets = sources[:1], targets[:1]
        best: Match | None = None
        for source_misfit, served in sources:
            choices = [(0, t) for t in self.targets(served)[:1]] if targets is None else targets
            for target_misfit, into in choices:
                match = Match(source_misfit + target_misfit, served, into)
                if self._has(served, into) and (best is None or match.misfit < best.misfit):
                    best = match
            if best is not None and best.misfit == 0:
                break
        return best

    def _has(self, source: str, target: str) -> bool:
        return target != source if self.languages else target in self._targets[source]
