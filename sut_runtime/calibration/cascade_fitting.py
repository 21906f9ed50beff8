"""Makes a cascade: runs each stage over a dev set, and fits the gates on half of it."""

import dataclasses
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

from sut_runtime.calibration import sweep
from sut_runtime.calibration.alignment import check_alignment
from sut_runtime.calibration.gates import fit_gates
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
from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import SutError
from sut_runtime.registry.routing import Leg, abridged
from sut_runtime.registry.served import ServedModel
from sut_runtime.registry.served_cascade import ServedCascade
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
    runner = CalibrationRunner([*members], options, beam_size)
    runs = _run_stages(runner, legs, corpora)
    _warn_of_order(members, runs)
    fitted = [[[s for s in run if _is_for_fitting(s.line)] for run in stage] for stage in runs]
    earlier = {member.name: stage for member, stage in zip(members[:-1], fitted, strict=False)}
    gates, tolerances = fit_gates(earlier, fitted[-1][-1])
    logger.info("fitted the gates on %d pairs; the others measure the curve", len(fitted[-1][-1]))
    stages = (
        StageConfig(name=folder.name, digest=folder.digest, gate=gate, **stage_address(model, out))
        for model, folder, gate in zip(addresses, folders, [*gates, None], strict=True)
    )
    config = CascadeConfig(
        source=str(legs[-1].source),
        target=str(legs[-1].target),
        stages=tuple(stages),
        tolerances=tuple(tolerances),
    )
    folder = CascadeFolder(out.resolve().name, out, config, folders)
    cascade = ServedCascade(folder, options)
    for member, loaded in zip(cascade.members, members, strict=True):
        member.engine, member.cache_pages = loaded.engine, loaded.cache_pages
    held_out = [
        Corpus(name, [line for line in lines if not _is_for_fitting(line)])
        for name, lines in corpora
    ]
    leg = Leg(cascade, config.source, config.target)
    return folder, sweep.measure(runner, leg, held_out, confidence_corpora=corpora)


def _check_size(corpora: Sequence[Corpus]) -> None:
    sources = {line.source: line for _, lines in corpora for line in lines}
    fitting = sum(map(_is_for_fitting, sources.values()))
    if len(sources) < _FEWEST_PAIRS or not 0 < fitting < len(sources):
        raise SutError(
            f"too little data: {len(sources)} distinct pairs, and the gates and the curve need "
            f"{_FEWEST_PAIRS}, or better 1,000; run sut cascade again with more, "
            "for which --data may be repeated"
        )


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


def _run_stages(
    runner: CalibrationRunner, legs: list[Leg], corpora: Sequence[Corpus]
) -> list[list[list[Sample]]]:
    """Returns samples indexed by stage, threshold and line. The last stage runs at full depth."""
    thresholds = [*map(fitted_thresholds, legs[:-1]), (1.0,)]
    runs: list[list[list[Sample]]] = [[[] for _ in stage] for stage in thresholds]
    total = sum(len(lines) for _, lines in corpora)
    for name, lines in corpora:
        for start in range(0, len(lines), _CHUNK_PAIRS):
            chunk = lines[start : start + _CHUNK_PAIRS]
            for leg, stage_runs, stage_thresholds in zip(legs, runs, thresholds, strict=True):
                for run, threshold in zip(stage_runs, stage_thresholds, strict=True):
                    run += take_samples(runner, leg, chunk, threshold)
            checked = min(len(lines), _CHUNK_PAIRS)  # a short last chunk overlaps the one before
            first = start + len(chunk) - checked
            check_alignment([stage[-1][-checked:] for stage in runs], name, first, "sut cascade")
            logger.info("every stage has translated %d of %d pairs", len(runs[0][0]), total)
    return runs


def _warn_of_order(members: list[ServedModel], runs: list[list[list[Sample]]]) -> None:
    macs = [sum(sample.macs for sample in stage[-1]) for stage in runs]
    for number in range(1, len(members)):
        if macs[number] <= macs[number - 1]:
            logger.warning(
                "'%s' costs no more than '%s' before it; give the stages from small to large",
                *(members[number].name, members[number - 1].name),
            )
