"""The `sut` command. A user's mistake ends in one line and a non-zero status, never a traceback."""

import sys
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from sut_runtime.errors import SutError
from sut_server.cli import (
    bench,
    calibrate,
    cascade,
    chat,
    distill,
    generate,
    make,
    models,
    pull,
    serve,
)
from sut_server.cli.translate.command import translate
from sut_server.engine_process.process import EngineProcess
from sut_server.logs import configure_logging

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    serve.serve,
    translate,
    generate.generate,
    chat.chat,
    models.models,
    pull.pull,
    make.import_fairseq,
    make.train,
    distill.distill,
    calibrate.calibrate,
    cascade.cascade,
    bench.bench,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Serve translators and Sparse Universal Transformers, with a compute budget per request."""
    if show_version or context.invoked_subcommand is None:
        typer.echo(f"sut-serve {version('sut-serve')}" if show_version else context.get_help())
        raise typer.Exit


def main(engine: EngineProcess | None = None) -> None:
    """`engine` is a process that has already been started, for `serve` to use."""
    configure_logging("info", "command")
    try:
        sys.exit(app(prog_name="sut", standalone_mode=False, obj=engine))
    except SutError as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except typer.Abort:
        sys.exit(130)
    except Exception as error:
        # Usage errors are click's, or a private copy of them, depending on typer's release.
        if not hasattr(error, "format_message"):
            raise
        _fail(f"{error.format_message().rstrip('.')}; see --help", 2)


def _fail(message: str, status: int) -> NoReturn:
    print(f"sut: error: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(status)
