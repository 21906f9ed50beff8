from typing import Annotated

import typer


def pull(
    models: Annotated[
        list[str] | None,
        typer.Argument(
            help="Hugging Face ids, or cascades whose stages have them. "
            "Default: all that sut serve needs when it is given no model."
        ),
    ] = None,
) -> None:
    """Fetch models into Hugging Face's cache, so that they can be served with no network."""
    from sut_runtime.checkpoints.cascade_folder import CascadeFolder, open_model
    from sut_runtime.checkpoints.recommended import DEFAULT_CASCADE

    for model in models or [DEFAULT_CASCADE]:  # the default translator is its last stage
        opened = open_model(model)
        for folder in opened.stages if isinstance(opened, CascadeFolder) else [opened]:
            folder.load_tokenizer()
            typer.echo(f"{folder.name}\t{folder.digest}\t{folder.path}")
