from typing import Annotated, Any

import typer

import sut_runtime
from sut_runtime.schema.requests import GenerateRequest
from sut_server.cli import options as o


def generate(
    context: typer.Context,
    prompt: Annotated[str, typer.Argument(help="The text to continue.")],
    model: o.ModelName = "stories",
    draft: o.Draft = None,
    halting_threshold: o.Threshold = None,
    preset: o.PresetName = None,
    target_macs_per_token: o.TargetMacs = None,
    max_steps: o.MaxSteps = None,
    max_tokens: o.MaxTokens = None,
    temperature: Annotated[float | None, typer.Option(help="0 is greedy.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Sample among this many tokens.")] = None,
    top_p: Annotated[float | None, typer.Option(help="Sample among this much probability.")] = None,
    repetition_penalty: Annotated[
        float | None, typer.Option(help="Above 1, fewer repeats.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Makes sampling repeatable.")] = None,
    stop: Annotated[list[str] | None, typer.Option(help="End here. May be repeated.")] = None,
    device: o.Device = "auto",
    backend: o.Backend = "auto",
    dtype: o.Dtype = "auto",
    threads: o.Threads = None,
) -> None:
    """Print a prompt and its continuation. A sampling option that is left out is the model's."""
    loaded = sut_runtime.load(model, draft=draft, **o.engine_flags(context))
    events: Any = loaded.generate(prompt, stream=True, **o.request_fields(context, GenerateRequest))
    o.write(prompt)
    for event in events:
        o.write(str(event.get("delta", "\n")))
        if "results" in event:
            o.log_new_warnings(event["results"][0]["warnings"], set())
