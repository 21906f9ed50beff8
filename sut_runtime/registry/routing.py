"""Choosing the model for a request, or two models if no one model has its direction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sut_runtime.checkpoints.recommended import advice_for
from sut_runtime.errors import InvalidValueError, UnknownModelError
from sut_runtime.families.base import Task
from sut_runtime.registry.served import Served, ServedModel
from sut_runtime.schema.requests import GenerateRequest, Request, ScoreRequest, TranslateRequest
from sut_runtime.text.language_tags import TagIndex

_LISTED = 12  # how many languages or directions an error lists


@dataclass(frozen=True)
class Leg:
    """One model's part in a request."""

    model: Served
    source: str | None = None  # in the model's own spelling; None for a language model or a task
    target: str | None = None


def choose_route(models: Sequence[Served], request: Request) -> list[Leg]:
    """A route is one leg, or two that meet in a pivot language."""
    candidates = _able(models, request)
    if not isinstance(request, TranslateRequest | ScoreRequest) or _task(request) == "generate":
        route = [Leg(candidates[0])]
    elif leg := _direct(candidates, request.source, request.target):
        route = [leg]
    elif request.source is None and request.target is None:
        route = [Leg(candidates[0])]  # only tasks are left
    elif isinstance(request, TranslateRequest) and request.source and request.target:
        route = _through_pivot(candidates, request.source, request.target)
    else:
        route = []
    if not route:
        raise _no_direction(models, candidates, request)
    for leg in route:
        leg.model.check_budget(request)
    return route


def choose_language_model(models: Sequence[Served], name: str | None) -> ServedModel:
    """The model of that name, or else the first that can generate."""
    return _able(models, GenerateRequest(prompt="", model=name))[0].members[-1]


def reachable_targets(models: Sequence[Served]) -> dict[str, list[str]]:
    """Each language that is served, with those it can be translated into, if only by a pivot."""
    direct: dict[str, dict[str, None]] = {}
    for model in _open_to_all(models):
        for source, target in model.directions.pairs():
            direct.setdefault(source, {})[target] = None
            direct.setdefault(target, {})
    index = TagIndex(direct)
    alike = {code: [tag for _, tag in index.matches(code)] for code in direct}
    onward = {code: {t for tag in alike[code] for t in direct[tag]} for code in direct}
    reachable = {}
    for source, targets in direct.items():
        others = sorted(direct.keys() - targets.keys() - set(alike[source]))
        further = [t for t in others if any(t in onward[pivot] for pivot in targets)]
        reachable[source] = [*targets, *further]
    return reachable


def require_translator(models: Sequence[Served]) -> None:
    """Refuse a translation that names no model, if the server's default could not be opened."""
    if not any(model.task == "translate" for model in _open_to_all(models)):
        for model in models:
            if model.default_failure is not None:
                raise UnknownModelError(model.default_failure, "model")


def named(models: Sequence[Served], name: str) -> list[Served]:
    """The model of that name, or else those with that Hugging Face id."""
    found = [m for m in models if m.name == name] or [m for m in models if m.hub_id == name]
    if not found:
        served = ", ".join(model.name for model in models)
        raise UnknownModelError(f"no model {name[:80]!r}; there is {served}", "model")
    return found


def _able(models: Sequence[Served], request: Request) -> list[Served]:
    """The named model, or all that do the request's task."""
    task = _task(request)
    candidates = _open_to_all(models) if request.model is None else named(models, request.model)
    candidates = [model for model in candidates if model.task == task]
    if not candidates and request.model is not None:
        raise InvalidValueError(f"model '{request.model}' cannot {task}", "model")
    if not candidates:
        if task == "translate":
            require_translator(models)
        raise UnknownModelError(f"no model here can {task}", "model")
    return candidates


def _open_to_all(models: Sequence[Served]) -> list[Served]:
    """The models that may answer a request that names none."""
    return [model for model in models if not model.only_by_name]


def _task(request: Request) -> Task:
    scores_prompt = isinstance(request, ScoreRequest) and request.prompt is not None
    return "generate" if scores_prompt or isinstance(request, GenerateRequest) else "translate"


def _direct(models: list[Served], source: str | None, target: str | None) -> Leg | None:
    """The first of the models that fit the two tags best."""
    matches = [(m, match) for m in models if (match := m.directions.match(source, target))]
    if not matches:
        return None
    model, match = min(matches, key=lambda pair: pair[1].misfit)
    return Leg(model, match.source, match.target)


def _through_pivot(models: list[Served], source: str, target: str) -> list[Leg]:
    if TagIndex([source]).matches(target):  # there and back again is no translation
        return []
    for first in sorted(_legs_from(models, source), key=lambda leg: leg.target != "en"):
        if second := _direct(models, first.target, target):
            return [first, second]
    return []


def _legs_from(models: list[Served], source: str) -> Iterator[Leg]:
    for model in models:
        for tag in model.directions.sources_like(source):
            yield from (Leg(model, tag, target) for target in model.directions.targets(tag))


def _no_direction(
    served: Sequence[Served], models: list[Served], request: Request
) -> InvalidValueError:
    """The refusal of a direction that none of `models`, the request's candidates, has."""
    source, target = (getattr(request, param) for param in ("source", "target"))
    offered: dict[str, None] = {}
    for model in models:
        if model.is_task:
            offered[f"'{model.name}', which takes no source or target"] = None
        elif languages := model.directions.languages:
            offered[f"any two of {abridged(languages)}"] = None
        else:
            offered |= dict.fromkeys(f"{s} to {t}" for s, t in model.directions.pairs())
    known_source = source is None or any(model.directions.sources_like(source) for model in models)
    param = "target" if known_source and target is not None else "source"
    asked = [
        f"{name} {code[:20]!r}"
        for name, code in (("source", source), ("target", target))
        if code is not None
    ]
    named = " and ".join(asked if param == "target" else asked[:1])
    message = f"cannot translate with {named}; there is {abridged(list(offered), '; ')}"
    if other := _direct(_open_to_all(served), source, target):
        advice = f"The model '{other.model.name}' has this direction"
    elif source is None and target == "en":
        advice = "Give the text's language as source, to learn which model would translate it"
    else:
        advice = advice_for(source or "en", target or "en")
    return InvalidValueError(f"{message}. {advice}" if advice else message, param)


def abridged(names: list[str], separator: str = ", ") -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return separator.join(names[:_LISTED]) + more
