import contextlib
import logging
import sys
from typing import Annotated, Any

import typer

from sut_runtime.api import Model, start_model
from sut_runtime.checkpoints.cascade_folder import CascadeFolder, open_model, with_draft
from sut_runtime.errors import InvalidValueError
from sut_runtime.schema.requests import GenerateRequest
from sut_server.cli import options as o

logger = logging.getLogger(__name__)

# For a model that has no sampling defaults of its own. Small models ramble at a temperature of 1.
# The playground's sampling.js has the same values.
_CAUTIOUS_SAMPLING = {"temperature": 0.7, "top_p": 0.9}


def chat(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="A folder or a Hugging Face id.")],
    system: Annotated[str | None, typer.Option(help="In place of the template's own.")] = None,
    draft: o.Draft = None,
    halting_threshold: o.Threshold = None,
    preset: o.PresetName = None,
    target_macs_per_token: o.TargetMacs = None,
    max_steps: o.MaxSteps = None,
    max_tokens: o.MaxTokens = None,
    temperature: Annotated[
        float | None, typer.Option(help="0 is greedy. Default: the model's, or 0.7.")
    ] = None,
    top_p: Annotated[
        float | None,
        typer.Option(help="Sample among this much probability. Default: the model's, or 0.9."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Makes sampling repeatable.")] = None,
    device: o.Device = "auto",
    backend: o.Backend = "auto",
    dtype: o.Dtype = "auto",
    threads: o.Threads = None,
) -> None:
    """Talk to a model, a line for each turn. /clear starts again, and Ctrl-D ends."""
    fields = o.request_fields(context, GenerateRequest)
    folder = with_draft(open_model(model), draft)
    loaded = start_model([folder], o.engine_options(context))
    if isinstance(folder, CascadeFolder) or not folder.family.sampling_defaults:
        fields = _CAUTIOUS_SAMPLING | fields
    opening = [] if system is None else [{"role": "system", "content": system}]
    # A wrong option, or a model that cannot chat, is an error before anything is typed.
    loaded.chat([*opening, {"role": "user", "content": "?"}], stream=True, **fields).close()
    messages, interactive = opening, sys.stdin.isatty()
    warned: set[str] = set()
    if interactive:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  (it gives `input` line editing)
    with contextlib.suppress(EOFError):
        while True:
            if (line := input("> " if interactive else "")).strip() == "/clear":
                messages = opening
            elif line.strip():
                asked = [*messages, {"role": "user", "content": line}]
                try:
                    answer = _answer(loaded, asked, fields, warned)
                    messages = [*asked, {"role": "assistant", "content": answer}]
                except InvalidValueError as error:
                    if not interactive:
                        raise
                    logger.warning("%s; /clear starts again", error)


def _answer(
    model: Model,
    messages: list[dict[str, str]],
    fields: dict[str, Any],
    warned: set[str],
) -> str:
    """Print the reply as it streams, and return it. Ctrl-C ends it, and keeps the text so far."""
    text, result = "", None
    events: Any = model.chat(messages, stream=True, **fields)
    with contextlib.suppress(KeyboardInterrupt), contextlib.closing(events):
        for event in events:
            o.write(delta := event.get("delta", ""))
            text += delta
            result = event["results"][0] if "results" in event else None
    o.write("\n")
    if result is not None:
        o.log_new_warnings(result["warnings"], warned)
        if result["finish_reason"] == "length":
            logger.warning("the reply was cut at its token limit")
    return text
