import contextlib
import dataclasses
import json
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from sut_runtime.checkpoints.cascade_folder import CascadeFolder, open_model, with_draft
from sut_runtime.errors import SutError
from sut_runtime.files import require_writable_file, writing
from sut_server.cli import options as o

_THRESHOLDS = [0.3, 0.6, 0.8, 1.0]
_TOKENS = 25


def bench(
    context: typer.Context,
    model: Annotated[
        str, typer.Argument(help="Any model, or base or big with random weights.")
    ] = "en-de",
    draft: o.Draft = None,
    thresholds: Annotated[
        list[float] | None,
        typer.Option("--halting-threshold", help="May be repeated. Default: 0.3, 0.6, 0.8, 1."),
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(help="Over HTTP, with this many clients.", min=1, max=512)
    ] = None,
    rate: Annotated[
        float | None, typer.Option(help="Over HTTP, at this many requests a second.", min=0.001)
    ] = None,
    sentences: Annotated[int, typer.Option(help="In each request.", min=1)] = 1,
    requests: Annotated[int, typer.Option(help="At each threshold.", min=1)] = 32,
    input_tokens: Annotated[int | None, typer.Option(help="Default: 25.", min=1)] = None,
    output_tokens: Annotated[int | None, typer.Option(help="Default: 25.", min=1)] = None,
    data: Annotated[
        Path | None, typer.Option(help="Real inputs, in place of made-up ones.")
    ] = None,
    source: o.Source = None,
    target: o.Target = None,
    json_path: Annotated[
        Path | None, typer.Option("--json", help="Write the figures here.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw them here: .svg, .png or .pdf.")] = None,
    device: o.Device = "auto",
    backend: o.Backend = "auto",
    dtype: o.Dtype = "auto",
    threads: o.Threads = None,
) -> None:
    """Measure speed at several thresholds: in this process, or streamed over HTTP."""
    from sut_runtime.checkpoints.random_model import write_random_model
    from sut_runtime.model.random_weights import SHAPE_NAMES
    from sut_server.bench import load, report, targets
    from sut_server.bench.workload import Workload

    if concurrency and rate:
        raise SutError("give --concurrency or --rate, not both")
    if json_path is not None:
        require_writable_file(json_path)
    o.check_plot_path(plot)
    online, options = bool(concurrency or rate), o.engine_flags(context) | o.given(draft=draft)
    with contextlib.ExitStack() as stack:
        location = model
        if model in SHAPE_NAMES:
            location = f"{stack.enter_context(tempfile.TemporaryDirectory())}/{model}"
            write_random_model(model, Path(location))
        opened = with_draft(open_model(location), draft)
        if isinstance(opened, CascadeFolder) and data is None:
            raise SutError("a cascade's cost depends on its text; give real sentences with --data")
        folder = opened.stages[-1] if isinstance(opened, CascadeFolder) else opened
        halts = isinstance(opened, CascadeFolder) or opened.spec.halts or draft is not None
        if not halts and min(thresholds or [1.0]) < 1:
            raise SutError(
                f"'{opened.name}' has only one cost; leave out --halting-threshold, or give it a "
                "smaller model of the same vocabulary as its --draft"
            )
        if data and (input_tokens or (output_tokens and folder.family.task == "translate")):
            raise SutError("with --data, the text sets the lengths; leave out the token counts")
        workload = Workload(folder, input_tokens or _TOKENS, output_tokens or _TOKENS, data)
        receiver = (
            stack.enter_context(targets.started_server(location, options))
            if online
            else targets.InProcess(location, options)
        )
        measurements = []
        languages = o.given(source=source, target=target)
        for threshold in sorted(thresholds or (_THRESHOLDS if halts else [1.0])):
            warm_up, *timed = (
                workload.request(sentences, halting_threshold=threshold, stream=online, **languages)
                for _ in range(requests + 1)
            )
            receiver.send(workload.route, warm_up)
            measurements.append(
                load.measure(receiver, workload.route, timed, concurrency or 1, rate)
            )

    o.print_table(report.table(measurements))
    if json_path is not None:
        run = {
            "model": model,
            "concurrency": concurrency,
            "rate": rate,
            "sentences": sentences,
            **options,
        }
        figures = [dataclasses.asdict(measurement) for measurement in measurements]
        with writing(json_path):
            json_path.write_text(json.dumps(run | {"measurements": figures}, indent=1) + "\n")
    if plot is not None:
        with writing(plot):
            report.plot(measurements, model, plot)
