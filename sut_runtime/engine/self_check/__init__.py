"""The checks that an engine must pass before it serves on a GPU. Each raises KernelError.

Every layer runs the same kernels, so `check_kernels` compares just the model's first layers with
the reference model. That takes little memory, and rounding has few layers in which to grow, so the
bound can be tight. `check_replays` then tests the graphs of the engine that will serve.
"""

import dataclasses
import itertools
from collections.abc import Iterator

from torch import Tensor

from sut_kernels.interface import Backend, ReadTensor
from sut_kernels.ladder import ladder
from sut_kernels.placement import Placement
from sut_kernels.spec import ModelSpec, StackName
from sut_runtime.engine.engine import Engine
from sut_runtime.engine.messages import Output, Sequence
from sut_runtime.engine.options import EngineOptions, can_verify
from sut_runtime.engine.self_check.cases import Case, cases
from sut_runtime.engine.self_check.choices import is_rightly_chosen
from sut_runtime.engine.self_check.judge import Judge
from sut_runtime.engine.self_check.thirds import Thirds
from sut_runtime.errors import KernelError
from sut_runtime.model.reference import ReferenceModel

_LAYERS = 2  # The first layer and the last differ from the others in what comes before and after.
_CACHE_TOKENS = 8192
_REPLAYED_BATCHES = 4  # of each case. That many lone sources reach both of the lowest rungs.
_cache_scopes = itertools.count()  # Each run has its own, so that none reuses another's keys.


def check_kernels(
    spec: ModelSpec, read: ReadTensor, options: EngineOptions, placement: Placement
) -> None:
    """Check an engine of the model's first layers, with its very first layer as the draft."""
    spec = _first_layers(spec, _LAYERS)
    with placement.device:
        reference = ReferenceModel(spec).eval()
    weights: dict[str, Tensor] = reference.state_dict()
    for name, tensor in weights.items():
        tensor.copy_(read(name))

    def read_again(name: str) -> Tensor:
        return weights[name].cpu()

    options = dataclasses.replace(options, cache_tokens=_CACHE_TOKENS, cache_bytes=None)
    draft = (_first_layers(spec, 1), read_again) if can_verify(spec) else None
    engine = Engine(spec, read_again, options, placement, draft=draft, compile_grammar=Thirds)
    check_against_reference(engine, reference, masks=True)


def check_against_reference(
    engine: Engine, reference: ReferenceModel, *, masks: bool = False
) -> None:
    """Check an idle engine's log-probabilities and choices. The reference may be on any device."""
    judge = Judge(reference, engine.placement.dtype)
    for case in cases(engine, masks=masks):
        made = [
            pair for batch in _batches(case) for pair in _run(engine, engine.backend, case, batch)
        ]
        judge.measure(case.where, made)
        if not all(is_rightly_chosen(engine.spec, sequence, output) for sequence, output in made):
            raise KernelError(f"{case.where}, a token was not chosen by the rules of its search")
    judge.require_agreement()


def check_replays(engine: Engine) -> None:
    """Check that an idle engine's output is finite, and has the same bits without its graphs."""
    plain = getattr(engine.backend, "inner", None)  # Only a backend with a ladder has one.
    for case in cases(engine):
        for batch in itertools.islice(_batches(case), _REPLAYED_BATCHES):
            made = _run(engine, engine.backend, case, batch)
            if plain is not None and made != _run(engine, plain, case, batch):
                raise KernelError(f"{case.where}, two runs gave different outputs")


def _first_layers(spec: ModelSpec, count: int) -> ModelSpec:
    encoder, decoder = spec.encoder, spec.decoder
    return dataclasses.replace(
        spec,
        encoder=encoder and dataclasses.replace(encoder, layers=min(encoder.layers, count)),
        decoder=dataclasses.replace(decoder, layers=min(decoder.layers, count)),
    )


def _batches(case: Case) -> Iterator[list[Sequence]]:
    """Yield full batches until each sequence has been in one."""
    copies = itertools.cycle(case.sequences)
    for _ in range(0, len(case.sequences), case.batch):
        yield list(itertools.islice(copies, case.batch))


def _run(
    engine: Engine, backend: Backend, case: Case, batch: list[Sequence]
) -> list[tuple[Sequence, Output]]:
    """Return each output with its sequence. A beam has several."""
    capacities = {name: stack.capacity for name, stack in engine.buffers.stacks.items()}
    engine.runner.backend = _Padded(backend, case.least_rows, capacities)
    scope = next(_cache_scopes)
    try:
        copies = [dataclasses.replace(s, id=n, cache_scope=scope) for n, s in enumerate(batch)]
        updates = engine.run(copies)
    finally:
        engine.runner.backend = engine.backend
    made, vocabulary = [], range(engine.spec.decoder.vocab_size)
    for sequence, update in zip(batch, updates, strict=True):
        if update.error:
            raise KernelError(f"{case.where}, {update.error}")
        for output in (update.output, *update.runners_up):
            ids = [*output.ids, *(token for top in output.top for token, _ in top)]
            if len(output.ids) != sequence.max_tokens or not all(i in vocabulary for i in ids):
                raise KernelError(f"{case.where}, an output has the wrong length or an unknown id")
            made.append((sequence, output))
    return made


class _Padded:
    """A backend that pads each call to a rung of `least` rows or more, as a graph would."""

    def __init__(self, inner: Backend, least: int, capacities: dict[StackName, int]) -> None:
        self._inner, self._least = inner, least
        self._ladders = {name: ladder(capacity) for name, capacity in capacities.items()}

    def tick(self, stack: StackName, rows: int) -> None:
        self._inner.tick(stack, self._rung(stack, rows))

    def emit(self, rows: int) -> None:
        self._inner.emit(self._rung("decoder", rows))

    def project_source(self, rows: int) -> None:
        self._inner.project_source(self._rung("encoder", rows))

    def _rung(self, stack: StackName, rows: int) -> int:
        rungs = self._ladders[stack]
        return next((rung for rung in rungs if rung >= max(rows, self._least)), rungs[-1])
