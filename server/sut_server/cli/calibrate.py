"""sut calibrate"""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from sut_runtime.checkpoints.folder import ModelFolder, copy_folder, open_folder
from sut_runtime.checkpoints.layout import CALIBRATION_FILE
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import SutError
from sut_runtime.files import require_new_folder, require_writable_folder, writing
from sut_runtime.jobs.served import ServedModel
from sut_runtime.records import build_dataclass
from sut_server.cli import options as o

logger = logging.getLogger(__name__)

_PLOT_FILE = "calibration.svg"


def calibrate(
    model: Annotated[str, typer.Argument(help="A bundled model, a folder or a Hugging Face id.")],
    data: Annotated[Path, typer.Option(help="Text like yours: TSV pairs, or plain text.")],
    references: Annotated[Path | None, typer.Option(help="Line-aligned with --data.")] = None,
    out: Annotated[Path | None, typer.Option(help="Calibrate a copy, in this new folder.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Default: calibration.svg in the folder.")
    ] = None,
    beam_size: Annotated[int, typer.Option(help="As it will be served.")] = 1,
    device: o.Device = "auto",
    backend: o.Backend = "auto",
    dtype: o.Dtype = "auto",
    threads: o.Threads = None,
) -> None:
    """Measure quality and cost at each threshold, and derive the presets."""
    options = build_dataclass(
        EngineOptions, o.given(device=device, backend=backend, dtype=dtype, threads=threads)
    )
    folder = open_folder(model)
    from sut_runtime.calibration import report, sweep

    sweep.require_gate(folder)
    _check_destinations(model, folder, out, plot)
    from sut_runtime.training.corpus import read_corpus

    lines = read_corpus(folder.family.task, [str(data)], [str(references)] if references else [])
    calibration = sweep.calibrate(ServedModel(folder, options), lines, data.name, beam_size)
    o.print_table(report.table(calibration))
    if out is not None:
        folder = copy_folder(folder, out)
    calibration.save(folder)
    plot = plot or folder.path / _PLOT_FILE
    with writing(plot):
        report.draw_curve(calibration, folder.name, plot)
    logger.info("wrote %s and %s", folder.path / CALIBRATION_FILE, plot)


def _check_destinations(
    model: str, folder: ModelFolder, out: Path | None, plot: Path | None
) -> None:
    """Before the sweep, which takes minutes."""
    if out is not None:
        require_new_folder(out)
    elif Path(model).expanduser() != folder.path or not os.access(folder.path, os.W_OK):
        raise SutError(
            f"'{model}' is not a folder that can be written to; give --out DIR for a copy"
        )
    else:
        require_writable_folder(folder.path)
        plot = plot or folder.path / _PLOT_FILE
    o.check_plot_path(plot)
