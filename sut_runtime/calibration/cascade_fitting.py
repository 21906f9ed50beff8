"""Makes a cascade: runs each stage over a dev set, and fits the gates on half of it.

Gates do well on the kinds of text that they were fitted on, and users send other kinds. So each
kind is also run through gates that were fitted without it, and the presets must hold there too.
"""

import dataclasses
import hashlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from sut_runtime.calibration import scores, sweep
from sut_runtime.calibration.alignment import check_alignment
from sut_runtime.calibration.cascade_presets import compare
from sut_runtime.calibration.gates import Kind, fit_gates
from sut_runtime.calibration.runner import CalibrationRunner
from sut_runtime.calibration.samples import Sample, fitted_thresholds, take_samples
from sut_runtime.calibration.sweep import Corpus
from sut_runtime.checkpoints.calibration import Calibration
from sut_runtime.checkpoints.cascade_folder import (
    MAX_STAGES,
    CascadeConfig,
    CascadeFolder,
    StageConfig,
    open_model,
    stage_address,
)
from sut_runtime.checkpoints.estimates import Loss
from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import SutError
from sut_runtime.registry.routing import Leg, abridged
from sut_runtime.registry.served import ServedModel
from sut_runtime.registry.served_cascade import ServedCascade, draft_last_stage
from sut_runtime.text.corpus import Line

logger = logging.getLogger(__name__)

_FEWEST_PAIRS = 100
_CHUNK_PAIRS = 250  # progress is logged and the alignment checked after this many pairs


def make_cascade(
    models: Sequence[str],
    corpora: Sequence[Corpus],
    out: Path,
    options: EngineOptions,
    *,
    source: str | None = None,
    target: str | None = None,
    beam_size: int = 1,
) -> tuple[CascadeFolder, Calibration]:
    """Returns the cascade and its calibration, which the caller then writes to `out`."""
    _check_size(corpora)
    addresses, folders = zip(*_open_stages(models), strict=True)
    members = [ServedModel(folder, options) for folder in folders]
    legs = _common_direction(members, source, target)
    source, target = str(legs[-1].source), str(legs[-1].target)
    draft_last_stage(members)  # as when it is served, so that the times are true
    runner = CalibrationRunner([*members], options, beam_size)
    kinds = [_run_stages(runner, legs, corpus) for corpus in corpora]
    _warn_of_order(members, kinds)
    halves = [[[_fitting_half(run) for run in stage] for stage in kind] for kind in kinds]

    def fit(kinds: list[Kind]) -> ServedCascade:
        gates, tolerances = fit_gates([member.name for member in members], kinds)
        stages = (
            StageConfig(name=one.name, digest=one.digest, gate=gate, **stage_address(model, out))
            for model, one, gate in zip(addresses, folders, [*gates, None], strict=True)
        )
        config = CascadeConfig(
            source=source, target=target, stages=tuple(stages), tolerances=tuple(tolerances)
        )
        cascade = ServedCascade(CascadeFolder(out.resolve().name, out, config, folders), options)
        for member, loaded in zip(cascade.members, members, strict=True):
            member.engine, member.cache_pages = loaded.engine, loaded.cache_pages
        return cascade

    cascade, losses = fit([*halves]), list[Loss]()
    if len(corpora) == 1:
        logger.warning(
            "with one --data file, the presets are checked only on more of the same text, and may "
            "lose more on any other; give each kind of text that you serve its own file"
        )
    for number, corpus in enumerate(corpora if len(corpora) > 1 else ()):
        without = fit([*halves[:number], *halves[number + 1 :]])
        losses += _left_out_losses(runner, Leg(without, source, target), corpus)
    held_out = [
        Corpus(name, [line for line in lines if not _is_for_fitting(line)])
        for name, lines in corpora
    ]
    leg = Leg(cascade, source, target)
    calibration = sweep.measure(runner, leg, held_out, confidence_corpora=corpora, losses=losses)
    return cascade.folder, calibration


def _left_out_losses(runner: CalibrationRunner, leg: Leg, corpus: Corpus) -> Iterator[Loss]:
    logger.info("trying %s with gates that were fitted without it", corpus.name)
    results, references = {}, [line.target for line in corpus.lines]
    for threshold in sweep.CASCADE_THRESHOLDS:
        samples = take_samples(runner, leg, corpus.lines, threshold)
        chrf = scores.chrf([sample.text for sample in samples], references)
        results[threshold] = chrf, sum(sample.macs for sample in samples)
    return compare(corpus.name, results, left_out=True)


def _check_size(corpora: Sequence[Corpus]) -> None:
    advice = "run sut cascade again with more"
    if (pairs := len({line.source for _, lines in corpora for line in lines})) < _FEWEST_PAIRS:
        raise SutError(
            f"too little data: {pairs} distinct pairs, and the gates and the curve need "
            f"{_FEWEST_PAIRS}, or better 1,000; {advice}, for which --data may be repeated"
        )
    for name, lines in corpora:
        if len(set(map(_is_for_fitting, lines))) < 2:
            raise SutError(
                f"{name} has too few pairs to both fit and measure the gates on; {advice} of "
                "that kind of text, or join it with another file"
            )


def _fitting_half(samples: Sequence[Sample]) -> list[Sample]:
    return [sample for sample in samples if _is_for_fitting(sample.line)]


def _is_for_fitting(line: Line) -> bool:
    """Splits the lines in two by a hash of the source, so no sentence is in both halves."""
    return hashlib.sha256(line.source.encode()).digest()[0] % 2 == 0


def _open_stages(models: Sequence[str]) -> list[tuple[str, ModelFolder]]:
    """Returns each stage's address and uniquely named folder. A cascade gives all its stages."""
    stages: list[tuple[str, ModelFolder]] = []
    for model in models:
        folder = open_model(model)
        found = [(model, folder)] if isinstance(folder, ModelFolder) else []
        if isinstance(folder, CascadeFolder):
            found = list(zip(folder.stage_models, folder.stages, strict=True))
        for address, stage in found:
            name = base = stage.name.rpartition("/")[2]
            taken = {other.name for _, other in stages}
            while name in taken:
                name = f"{base}-{len(stages) + 1}" if name == base else f"{name}+"
            stages.append((address, dataclasses.replace(stage, name=name)))
    if not 2 <= len(stages) <= MAX_STAGES:
        raise SutError(
            f"a cascade has from 2 to {MAX_STAGES} stages, not {len(stages)}; "
            "give them from small to large: sut cascade SMALL LARGE --data FILE --out DIR"
        )
    return stages


def _common_direction(
    members: list[ServedModel], source: str | None, target: str | None
) -> list[Leg]:
    """Returns a leg per stage. A missing language comes from the first direction they all have."""
    for member in members:
        if member.task != "translate":
            raise SutError(
                f"'{member.name}' is a language model, and a stage must be a translator; "
                "run sut cascade again without it"
            )

    def legs(source: str | None, target: str | None) -> list[Leg]:
        matches = [(member, member.directions.match(source, target)) for member in members]
        found = [Leg(member, match.source, match.target) for member, match in matches if match]
        return found if len(found) == len(members) else []

    narrowest = min(members, key=lambda member: len(member.directions.pairs()))
    common = [pair for pair in narrowest.directions.pairs() if legs(*pair)]
    for common_source, common_target in common:
        if found := legs(source or common_source, target or common_target):
            return found
    if common:
        lacking = [m.name for m in members if not m.directions.match(source, target)] or ["a stage"]
        raise SutError(
            f"{abridged(lacking)} cannot translate{f' from {source}' if source else ''}"
            f"{f' into {target}' if target else ''}; all stages have {_listed(common)}, "
            "so run sut cascade "
            f"again with --source {common[0][0]} --target {common[0][1]}, or with other stages"
        )
    offers = "; ".join(f"'{m.name}' has {_listed(m.directions.pairs())}" for m in members)
    raise SutError(
        f"the stages have no direction in common ({offers}); "
        "run sut cascade again with stages that share one"
    )


def _listed(directions: list[tuple[str, str]]) -> str:
    return abridged([f"{source} to {target}" for source, target in directions])


def _run_stages(runner: CalibrationRunner, legs: list[Leg], corpus: Corpus) -> Kind:
    """Translates the corpus with each stage alone. The last stage runs at full depth."""
    thresholds = [*map(fitted_thresholds, legs[:-1]), (1.0,)]
    runs: list[list[list[Sample]]] = [[[] for _ in stage] for stage in thresholds]
    name, lines = corpus
    for start in range(0, len(lines), _CHUNK_PAIRS):
        chunk = lines[start : start + _CHUNK_PAIRS]
        for leg, stage_runs, stage_thresholds in zip(legs, runs, thresholds, strict=True):
            for run, threshold in zip(stage_runs, stage_thresholds, strict=True):
                run += take_samples(runner, leg, chunk, threshold)
        done = start + len(chunk)
        checked = min(len(lines), _CHUNK_PAIRS)  # a short last chunk overlaps the one before
        latest = [stage[-1][-checked:] for stage in runs]
        check_alignment(latest, name, done - checked, "sut cascade")
        logger.info("every stage has translated %d of %d pairs of %s", done, len(lines), name)
    return runs


def _warn_of_order(members: list[ServedModel], kinds: list[Kind]) -> None:
    macs = [sum(s.macs for runs in stage for s in runs[-1]) for stage in zip(*kinds, strict=True)]
    for number in range(1, len(members)):
        if macs[number] <= macs[number - 1]:
            logger.warning(
                "'%s' costs no more than '%s' before it; give the stages from small to large",
                *(members[number].name, members[number - 1].name),
            )
