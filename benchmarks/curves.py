"""Quality against measured time for each kind of knob, as `sut calibrate` measures them."""

from pathlib import Path

from benchmarks.pages import ROOT
from benchmarks.timing import THREADS, machine, markdown
from sut_runtime.calibration import drafted, report, sweep
from sut_runtime.calibration.meter import Meter
from sut_runtime.calibration.runner import CalibrationRunner
from sut_runtime.checkpoints.calibration import Calibration, Point
from sut_runtime.checkpoints.cascade_folder import open_model, with_draft
from sut_runtime.engine.options import EngineOptions
from sut_runtime.registry.catalogue import serve
from sut_runtime.registry.served_drafted import ServedDrafted
from sut_runtime.text.corpus import Line, read_corpus, spread

_OPTIONS = EngineOptions(dtype="int8", device="cpu", threads=THREADS)
_LARGE, _DRAFT = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
_THRESHOLDS = (0, 0.2, 0.4, 0.6, 0.8, 0.9, 1)  # measured beside a bundled model's presets
_CASCADE_LINES = 150  # of each kind of text


def of_the_sut(tatoeba: Path, no_write: bool) -> dict[str, str]:
    lines = read_corpus("translate", [str(tatoeba)])
    calibration = _measure_bundled("en-de", "Tatoeba's test set", lines, max_steps=(1, 2, 3, 4))
    return _block("sut-curve", "en-de", calibration, "BLEU", no_write, with_table=False)


def of_the_cascade(flores: Path, tatoeba: Path, no_write: bool) -> dict[str, str]:
    files = (flores / "flores200-devtest.en-de.tsv", tatoeba)
    corpora = (read_corpus("translate", [str(file)]) for file in files)
    lines = [line for corpus in corpora for line in spread(corpus, _CASCADE_LINES)]
    calibration = _measure_bundled("en-de-cascade", "FLORES and Tatoeba", lines)
    return _block("cascade-curve", "en-de-cascade", calibration, "chrF", no_write)


def of_the_drafted_model(no_write: bool) -> dict[str, str]:
    served = serve(with_draft(open_model(_LARGE), _DRAFT), _OPTIONS)
    assert isinstance(served, ServedDrafted)
    prompts = read_corpus("generate", [str(ROOT / "benchmarks" / "prompts.txt")])
    calibration = drafted.calibrate(served, prompts, f"{len(prompts)} prompts")
    title = "SmolLM2-1.7B, drafted by 135M,"
    return _block("draft-curve", title, calibration, "Agreement", no_write)


def _measure_bundled(
    model: str, name: str, lines: list[Line], max_steps: tuple[int, ...] = ()
) -> Calibration:
    """Measures a new curve, but keeps the presets that the model ships with."""
    served = serve(open_model(model), _OPTIONS)
    assert served.calibration is not None
    runner = CalibrationRunner([served], _OPTIONS, beam_size=1)
    meter = Meter(runner, sweep.choose_leg(served, None, None, beam_size=1), lines)
    thresholds = sorted({*_THRESHOLDS, *vars(served.calibration.presets).values()}, reverse=True)
    measured = {
        "points": [meter.measure(threshold, None).point for threshold in thresholds][::-1],
        "fixed_depth": [meter.measure(1, steps).point for steps in max_steps],
    }
    conditions = sweep.conditions(runner, meter, served, sweep.Corpus(name, lines))
    return served.calibration.model_copy(update=measured | conditions)


def _block(
    name: str,
    title: str,
    calibration: Calibration,
    metric: str,
    no_write: bool,
    with_table: bool = True,
) -> dict[str, str]:
    """Writes the plot, and returns a link to it with a table of the same points."""
    if not no_write:
        (ROOT / "docs" / f"{name}.svg").write_bytes(report.draw_curve(calibration, title))
    has_draft = calibration.draft_digest is not None

    def row(point: Point) -> list[str]:
        presets = vars(calibration.presets).items()
        kept = "" if point.draft_kept is None else f"{point.draft_kept:.0%}"
        return [
            f"{point.halting_threshold:g}",
            ", ".join(f"`{preset}`" for preset, t in presets if t == point.halting_threshold),
            f"{getattr(point, metric.lower()):.1f}",
            *([kept] if has_draft else []),
            f"{point.cost:.2f}",
            *(f"{ms:.{1 if ms < 100 else 0}f}" for ms in (point.latency_ms, point.batch_ms or 0)),
        ]

    headings = ["Threshold", "Preset", metric, *(["Kept"] if has_draft else []), "Cost"]
    headings += ["ms alone", f"ms each in a batch of {calibration.batch_size}"]
    tables = [markdown(headings, [*map(row, calibration.points)])] if with_table else []
    plot = f"![{metric} against time and MACs]({name}.svg)"
    return {name: "\n\n".join([plot, *tables, machine()])}
