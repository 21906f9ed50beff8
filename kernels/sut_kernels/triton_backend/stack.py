"""One tick of an encoder or decoder, as a fixed sequence of launches."""

import torch
from torch import Tensor

from sut_kernels.positions import position_table
from sut_kernels.shapes import ModelShape, StackName
from sut_kernels.state import ENTERING, LIVE, State
from sut_kernels.triton_backend.attention import attend
from sut_kernels.triton_backend.halting import Halting
from sut_kernels.triton_backend.norm import Norm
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
    def __init__(
        self, model: ModelShape, stack: StackName, kind: str, weights: Weights, rows: int
    ) -> None:
        shape, name = model.stacks[stack], f"{stack}.{kind}"
        self.kind = kind
        norm = weights.norm(f"{name}.norm")
        self.before, self.after = (norm, Norm()) if shape.pre_norm else (Norm(), norm)
        self.router = Scorer(weights, f"{name}.router", shape.router_width, rows, "tanh")
        if kind == "feed_forward":
            self.first = weights.matrices(f"{name}.up", model.activation)
            self.second = weights.matrices(f"{name}.down")
        else:
            self.first = weights.matrices(f"{name}.query")
            self.second = weights.matrices(f"{name}.output")
        top_k = shape.ff_top_k if kind == "feed_forward" else shape.attention_top_k
        self.plan = Plan(rows, model.routers(stack)[kind], top_k, weights.device)
        size = (2, rows * top_k, self.first.outputs)
        self.inner, self.attended = torch.empty(size, dtype=weights.dtype, device=weights.device)
        self.relative = weights.exact(f"{name}.relative")
        if self.relative is not None:
            self.relative = self.relative.permute(2, 0, 1).contiguous()


class Stack:
    def __init__(self, model: ModelShape, name: StackName, weights: Weights, state: State) -> None:
        self._shape = shape = model.stacks[name]
        self._state, self._source_entries = state.stacks[name], state.source_entries
        self._causal = name == "decoder"
        rows, device = len(self._state.rows.status), weights.device
        self._embedding = weights.embedding(model.embedding_name(name))
        self._embedding_scale = model.embedding_scale(name)
        self._positions = position_table(model, name).to(device)
        self._key_value = weights.matrices(f"{name}.self_attention.key_value")
        self.sublayers = [
            Sublayer(model, name, kind, weights, rows) for kind in model.routers(name)
        ]
        self._gate = None
        if shape.halts:
            self._gate = Scorer(weights, f"{name}.gate", shape.gate_width, rows, "gelu")
        self._gate_norm = weights.norm(f"{name}.gate_norm")
        self._final_norm = weights.norm(f"{name}.final_norm")
        self._halting = Halting(shape, self._state)
        self._entering, self._live, self._continuing = (
            Selection.empty(rows, device) for _ in range(3)
        )
        self._normed = torch.empty(rows, shape.width, device=device)
        pairs = rows * max(shape.attention_top_k, shape.ff_top_k)
        self._pair_outputs = torch.empty(pairs, shape.width, device=device)

    def tick(self, bound: int) -> None:
        rows = self._state.rows
        self._entering.select(rows, ENTERING, bound)
        self._halting.enter(self._entering, self._embedding, self._positions, self._embedding_scale)
        self._write_entries(self._entering)
        self._live.select(rows, LIVE, bound)
        self._continuing.select(rows, LIVE, bound, continuing=True)
        for number, sublayer in enumerate(self.sublayers):
            self._run(sublayer, self._state.assignments[number])
        if self._gate is None:
            self._halting.update(self._live, None, None)
        else:
            x = self._gate_norm.apply(rows.raw, self._continuing, self._normed)
            self._halting.update(
                self._live, self._gate.features(x, self._continuing), self._gate.scores
            )
        self._write_entries(self._continuing)

    def outputs(self, halted: Selection) -> Tensor:
        """[rows, width], valid at the selected rows."""
        return self._final_norm.apply(self._state.rows.mixture, halted, self._normed)

    def _run(self, sublayer: Sublayer, assignments: Tensor) -> None:
        raw, live, plan = self._state.rows.raw, self._live, sublayer.plan
        x = sublayer.before.apply(raw, live, self._normed)
        plan.route(sublayer.router.features(x, live), sublayer.router.scores, live, assignments)
        inner = sublayer.inner
        sublayer.first.expand(x, plan, inner)
        if sublayer.kind != "feed_forward":
            own = sublayer.kind == "self_attention"
            attend(
                *(self._shape, self._state, live, inner, sublayer.attended),
                table=self._state.cache.kv_slots if own else self._source_entries,
                relative=sublayer.relative,
                causal=own and self._causal,
            )
            inner = sublayer.attended
        sublayer.second.contract(inner, plan, self._pair_outputs)
        sublayer.after.add_and_apply(raw, self._pair_outputs, plan.top_k, live)

    def _write_entries(self, rows: Selection) -> None:
        x = self.sublayers[0].before.apply(self._state.rows.mixture, rows, self._normed)
        self._key_value.dense(x, rows, self._state.cache.entries, self._halting.next_entry)
