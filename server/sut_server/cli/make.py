"""sut import-fairseq and sut train: the commands that make a model folder."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from sut_server.cli import options as o
from sut_server.logs import configure_logging

logger = logging.getLogger(__name__)

Out = Annotated[Path, typer.Option(help="The model folder to write.")]


def import_fairseq(
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint of the SUT authors' code.")],
    source_dict: Annotated[Path, typer.Option(help="The source dictionary.")],
    source: Annotated[str, typer.Option(help="The source language's code.")],
    target: Annotated[str, typer.Option(help="The target language's code.")],
    out: Out,
    target_dict: Annotated[
        Path | None, typer.Option(help="Default: the source dictionary.")
    ] = None,
    sentencepiece: Annotated[Path | None, typer.Option(help="A SentencePiece model.")] = None,
    bpe_codes: Annotated[
        Path | None, typer.Option(help="subword-nmt codes, used after Moses.")
    ] = None,
) -> None:
    """Convert a fairseq checkpoint to a model folder."""
    from sut_runtime.checkpoints import fairseq

    fairseq.import_fairseq(
        checkpoint,
        source_dict=source_dict,
        target_dict=target_dict,
        sentencepiece=sentencepiece,
        bpe_codes=bpe_codes,
        source=source,
        target=target,
        out=out,
    )
    logger.info("wrote %s; serve it with: sut serve %s", out, out)


def train(
    out: Out,
    recipe: Annotated[Path | None, typer.Argument(help="A TOML recipe. Flags override it.")] = None,
    train: Annotated[
        list[str] | None, typer.Option(help="TSV or plain text. May be repeated.")
    ] = None,
    train_target: Annotated[
        list[str] | None, typer.Option(help="Line-aligned with --train.")
    ] = None,
    dev: Annotated[list[str] | None, typer.Option(help="Default: held out of --train.")] = None,
    dev_target: Annotated[list[str] | None, typer.Option(help="Line-aligned with --dev.")] = None,
    columns: o.Columns = None,
    metric: Annotated[
        str | None, typer.Option(help="What chooses the best weights: loss, or exact.")
    ] = None,
    task: Annotated[str | None, typer.Option(help="translate or generate.")] = None,
    source: Annotated[str | None, typer.Option(help="The source language's code.")] = None,
    target: Annotated[str | None, typer.Option(help="The target language's code.")] = None,
    init: Annotated[str | None, typer.Option(help="A model to fine-tune.")] = None,
    train_only: Annotated[str | None, typer.Option(help="all, gate or embeddings.")] = None,
    updates: Annotated[int | None, typer.Option(help="The length of the run.")] = None,
    seed: Annotated[int | None, typer.Option(help="For weights, order and dropout.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any recipe setting.")
    ] = None,
    device: o.Device = "auto",
    threads: o.Threads = None,
) -> None:
    """Train or fine-tune a model. Run the same command again to resume."""
    from sut_runtime.training.recipe import parse_setting, read_recipe

    data = o.given(train=train, train_target=train_target, dev=dev, dev_target=dev_target)
    overrides = o.given(
        task=task, source=source, target=target, init=init, train_only=train_only, seed=seed
    )
    data |= o.given(columns=columns)
    overrides |= o.given(metric=metric)
    overrides |= {f"data.{name}": files for name, files in data.items()}
    overrides |= o.given(**{"schedule.updates": updates}) | dict(map(parse_setting, settings or []))
    chosen = read_recipe(recipe, overrides)
    configure_logging("info", "plain")
    from sut_runtime.training import trainer

    trainer.train(chosen, out, device, threads)
