"""One tick of an encoder or decoder, as a fixed sequence of launches."""

import torch
from torch import Tensor

from sut_kernels.positions import bias_by_distance, position_table
from sut_kernels.spec import Attention, FeedForward, ModelSpec, StackName
from sut_kernels.spec import Stack as StackSpec
from sut_kernels.state import ENTERING, LIVE, State
from sut_kernels.triton_backend.attention import Keys, attend
from sut_kernels.triton_backend.halting import Halting
from sut_kernels.triton_backend.norm import Norm
from sut_kernels.triton_backend.product import Matrices
from sut_kernels.triton_backend.routing import Plan
from sut_kernels.triton_backend.selection import Selection
from sut_kernels.triton_backend.weights import Weights


class Scorer:
    """The weights of a router or gate, and room for its hidden layer."""

    def __init__(self, weights: Weights, name: str, width: int, rows: int, activation: str) -> None:
        scores = weights.exact(f"{name}.scores.weight")
        assert scores is not None
        self.scores = scores
        self._hidden = weights.matrices(f"{name}.hidden", activation) if width else None
        self._scratch = torch.empty(rows, width, device=weights.device)

    def features(self, x: Tensor, rows: Selection) -> Tensor:
        if self._hidden is None:
            return x
        self._hidden.dense(x, rows, self._scratch)
        return self._scratch


class Sublayer:
    """One layer's attention or feed-forward weights."""

    keys: Keys  # of attention
    key_value: Matrices | None = None  # of self-attention

    def __init__(self, stack: StackSpec, kind: str, name: str, weights: Weights, rows: int) -> None:
        self.kind, self.spec = kind, stack.block.sublayers[kind]
        norm, pre_norm = weights.norm(f"{name}.norm", stack), stack.block.norm.placement == "pre"
        self.before, self.after = (norm, Norm()) if pre_norm else (Norm(), norm)
        if (routing := self.spec.routing) is not None:
            self.router = Scorer(weights, f"{name}.router", routing.router_width, rows, "tanh")
            self.plan = Plan(rows, routing.experts, routing.top_k, weights.device)
        if isinstance(self.spec, FeedForward):
            self.first = weights.matrices(f"{name}.up", self.spec.activation)
            self.multiplier = weights.matrices(f"{name}.multiplier") if self.spec.gated else None
            self.second = weights.matrices(f"{name}.down")
        else:
            self.first = weights.matrices(f"{name}.query")
            self.second = weights.matrices(f"{name}.output")
        if kind == "self_attention":
            self.key_value = weights.matrices(f"{name}.key_value")


class Stack:
    def __init__(self, model: ModelSpec, name: StackName, weights: Weights, state: State) -> None:
        self._spec = spec = model.stacks[name]
        self._state = state.stacks[name]
        rows, device = len(self._state.rows.status), weights.device
        self._embedding = weights.embedding(model.embedding_name(name))
        self._positions = position_table(spec).to(device)
        self.layers = _load_layers(spec, name, weights, state)
        self._gate = None
        if spec.halting is not None:
            self._gate = Scorer(weights, f"{name}.gate", spec.halting.gate_width, rows, "gelu")
        self._gate_norm = weights.norm(f"{name}.gate_norm", spec)
        self._final_norm = weights.norm(f"{name}.final_norm", spec)
        self._halting = Halting(spec, self._state)
        self._entering, self._live, self._continuing = (
            Selection.empty(rows, device) for _ in range(3)
        )
        # All layers share this scratch.
        pairs = rows * max(map(_top_k, spec.block.sublayers.values()))
        self._normed = torch.empty(rows, spec.width, device=device)
        self._pair_outputs = torch.empty(pairs, spec.width, device=device)
        self._inner = {
            kind: torch.empty(
                2, rows * _top_k(part), part.width, dtype=weights.dtype, device=device
            ).unbind()
            for kind, part in spec.block.sublayers.items()
        }

    def tick(self, bound: int) -> None:
        rows, scale = self._state.rows, self._spec.embedding_scale
        self._entering.select(rows, ENTERING, bound)
        self._halting.enter(self._entering, self._embedding, self._positions, scale)
        self._write_first_entries(self._entering)
        self._live.select(rows, LIVE, bound)
        for layer, sublayers in enumerate(self.layers):
            for sublayer, assignments in zip(sublayers, self._state.assignments, strict=True):
                self._run(sublayer, assignments, writes_entries=layer > 0)
        if self._spec.loops == 1:
            self._halting.update(self._live, None, None)
            return
        self._continuing.select(rows, LIVE, bound, continuing=True)
        if self._gate is None:
            self._halting.update(self._live, None, None)
        else:
            x = self._gate_norm.apply(rows.raw, self._continuing, self._normed)
            hidden = self._gate.features(x, self._continuing)
            self._halting.update(self._live, hidden, self._gate.scores)
        self._write_first_entries(self._continuing)

    def outputs(self, halted: Selection) -> Tensor:
        """[rows, width], valid at the selected rows."""
        return self._final_norm.apply(self._state.rows.mixture, halted, self._normed)

    def _run(self, sublayer: Sublayer, assignments: Tensor, *, writes_entries: bool) -> None:
        rows, live, part = self._state.rows, self._live, sublayer.spec
        x = sublayer.before.apply(rows.raw, live, self._normed)
        if writes_entries and sublayer.key_value is not None:
            sublayer.key_value.dense(x, live, sublayer.keys.entries, self._halting.next_entry)
        work: Plan | Selection = live
        if part.routing is not None:
            work = sublayer.plan
            work.route(sublayer.router.features(x, live), sublayer.router.scores, live, assignments)
        inner, spare = self._inner[sublayer.kind]
        if isinstance(part, Attention):
            sublayer.first.expand(x, work, spare)
            attend(part, sublayer.keys, rows, live, queries=spare, out=inner)
        elif sublayer.multiplier is not None:
            sublayer.multiplier.expand(x, work, spare)
            sublayer.first.expand(x, work, inner, multipliers=spare)
        else:
            sublayer.first.expand(x, work, inner)
        sublayer.second.contract(inner, work, self._pair_outputs)
        sublayer.after.add_and_apply(rows.raw, self._pair_outputs, _top_k(part), live)

    def _write_first_entries(self, rows: Selection) -> None:
        """The first layer's keys and values for the coming loop, from `mixture`."""
        attention = self.layers[0][0]
        assert attention.key_value is not None
        x = attention.before.apply(self._state.rows.mixture, rows, self._normed)
        attention.key_value.dense(x, rows, attention.keys.entries, self._halting.next_entry)


def _load_layers(
    spec: StackSpec, name: StackName, weights: Weights, state: State
) -> list[list[Sublayer]]:
    cache, causal = state.stacks[name].cache, name == "decoder"
    rows = len(state.stacks[name].rows.status)
    score_bias = weights.exact(f"{name}.position_bias")
    if score_bias is not None:
        score_bias = bias_by_distance(spec, score_bias, causal=causal)

    def load(layer: int, kind: str) -> Sublayer:
        prefix, entries = f"{name}.layers.{layer}.{kind}", cache.entries[layer]
        sublayer = Sublayer(spec, kind, prefix, weights, rows)
        if kind == "cross_attention":
            sublayer.keys = Keys(entries=entries, table=state.source_entries)
        elif kind == "self_attention":
            relative = weights.exact(f"{prefix}.relative")
            sublayer.keys = Keys(
                entries=entries,
                table=cache.kv_slots,
                causal=causal,
                loops=spec.loops,
                slot_loops=cache.loops if spec.loops > 1 else None,
                relative=None if relative is None else relative.permute(2, 0, 1).contiguous(),
                score_bias=score_bias,
            )
        return sublayer

    return [[load(layer, kind) for kind in spec.block.sublayers] for layer in range(spec.layers)]


def _top_k(part: Attention | FeedForward) -> int:
    return part.routing.top_k if part.routing else 1
