import logging
from pathlib import Path
from typing import Annotated

import typer

from sut_runtime.checkpoints.layout import CALIBRATION_FILE, CONFIG_FILE, PLOT_FILE
from sut_runtime.files import create_folder, require_new_folder, writing
from sut_server.cli import options as o

logger = logging.getLogger(__name__)


def cascade(
    context: typer.Context,
    models: Annotated[list[str], typer.Argument(help="Translators, from small to large.")],
    data: Annotated[
        list[Path], typer.Option(help="TSV pairs of one kind of text. Give two kinds or more.")
    ],
    out: Annotated[Path, typer.Option(help="The new folder, which is then a model.")],
    source: Annotated[
        str | None, typer.Option(help="Default: of the first direction that all stages have.")
    ] = None,
    target: o.Target = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the curve here too.")] = None,
    beam_size: Annotated[int, typer.Option(help="As it will be served.")] = 1,
    device: o.Device = "auto",
    backend: o.Backend = "auto",
    dtype: o.Dtype = "auto",
    threads: o.Threads = None,
) -> None:
    """Chain translators, so that each segment halts at the first whose output is trusted."""
    options = o.engine_options(context)
    require_new_folder(out)
    o.check_plot_path(plot)
    from sut_runtime.calibration import report
    from sut_runtime.calibration.cascade_fitting import make_cascade
    from sut_runtime.calibration.sweep import Corpus
    from sut_runtime.text.corpus import read_corpus

    corpora = [Corpus(path.name, read_corpus("translate", [str(path)])) for path in data]
    folder, calibration = make_cascade(
        models, corpora, out, options, source=source, target=target, beam_size=beam_size
    )
    for table in report.tables(calibration):
        o.print_table(table)
    files = {
        CONFIG_FILE: folder.config.to_json(),
        CALIBRATION_FILE: calibration.to_json(),
        PLOT_FILE: report.draw_curve(calibration, folder.name),
    }
    create_folder(out, files)
    if plot is not None:
        with writing(plot):
            plot.write_bytes(report.draw_curve(calibration, folder.name, plot.suffix))
    logger.info("wrote %s; serve it with: sut serve %s", out, out)
