"""sut generate"""

from typing import Annotated

import typer

import sut_runtime
from sut_server.cli import options as o


def generate(
    prompt: Annotated[str, typer.Argument(help="The text to continue.")],
    model: o.ModelName = "stories",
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
    fields = o.given(
        halting_threshold=halting_threshold,
        preset=preset,
        target_macs_per_token=target_macs_per_token,
        max_steps=max_steps,
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        repetition_penalty=repetition_penalty,
        seed=seed,
        stop=stop,
    )
    loaded = sut_runtime.load(model, device=device, backend=backend, dtype=dtype, threads=threads)
    events = loaded.generate(prompt, stream=True, **fields)
    o.write(prompt)
    for event in events:
        o.write(str(event.get("delta", "\n")))
