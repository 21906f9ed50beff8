"""One tick of an encoder or decoder, as a fixed sequence of launches."""

import torch
from torch import Tensor

from sut_kernels.positions import bias_by_distance, position_table, rotary_table
from sut_kernels.spec import Attention, FeedForward, Mixture, ModelSpec, StackName
from sut_kernels.spec import Stack as StackSpec
from sut_kernels.state import State
from sut_kernels.triton_backend.attention import Keys, attend, copy_values, make_partials
from sut_kernels.triton_backend.halting import Halting
from sut_kernels.triton_backend.norm import Norm, add_and_normalise
from sut_kernels.triton_backend.product import Matrices
from sut_kernels.triton_backend.rotary import apply_rope
from sut_kernels.triton_backend.routing import Plan, pack_scores
from sut_kernels.triton_backend.selection import Selection, TickRows, padded
from sut_kernels.triton_backend.weights import Weights


class Scorer:
    """The weights of a router or gate, and room for its hidden layer."""

    def __init__(self, weights: Weights, name: str, width: int, rows: int, activation: str) -> None:
        scores = weights.exact(f"{name}.scores.weight")
        assert scores is not None
        self.scores, self.bias = scores, weights.exact(f"{name}.scores.bias")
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
    second: Matrices | None
    key_value: Matrices | None = None  # of self-attention

    def __init__(
        self, stack: StackSpec, kind: str, name: str, weights: Weights, rows: int, sizes: Tensor
    ) -> None:
        """`sizes` is room for the sizes of its experts' buckets."""
        self.kind, self.spec = kind, stack.block.sublayers[kind]
        norm, pre_norm = weights.norm(f"{name}.norm", stack), stack.block.norm.placement != "post"
        self.before, self.after = (norm, Norm()) if pre_norm else (Norm(), norm)
        self.on_output, self.query_norm, self.key_norm = (
            weights.norm(f"{name}.{part}_norm", stack) for part in ("output", "query", "key")
        )
        if (routing := self.spec.routing) is not None:
            self.router = Scorer(weights, f"{name}.router", routing.router_width, rows, "tanh")
            self.router.scores = pack_scores(self.router.scores)
            self.plan = Plan(rows, routing.top_k, sizes[: routing.experts], routing.normalised)
        if isinstance(self.spec, FeedForward):
            first = f"{name}.{self.spec.activated_projection}"
            self.first = weights.matrices(first, self.spec.activation)
            self.up_proj = weights.matrices(f"{name}.up_proj") if self.spec.gated else None
            self.second = weights.matrices(f"{name}.down")
        else:
            self.first = weights.matrices(f"{name}.query")
            self.second = weights.matrices(f"{name}.output") if self.spec.projects_values else None
        if kind == "self_attention":
            self.key_value = weights.matrices(f"{name}.key_value")


class Stack:
    def __init__(self, model: ModelSpec, name: StackName, weights: Weights, state: State) -> None:
        self._spec = spec = model.stacks[name]
        self._state = state.stacks[name]
        rows, device = len(self._state.rows.status), weights.device
        self._embedding = weights.embedding(model.embedding_name(name))
        self._positions, self._rope = (
            None if table is None else table.to(device)
            for table in (position_table(spec), rotary_table(spec))
        )
        sublayers, experts = self._state.assignments.shape
        self._bucket_sizes = torch.zeros(
            spec.layers, sublayers, padded(experts), dtype=torch.int32, device=device
        )
        self.layers = _load_layers(spec, name, weights, state, self._bucket_sizes)
        self._gate = None
        if spec.halting is not None and not spec.exits_layers:
            hidden = spec.halting.gate_width if isinstance(spec.halting, Mixture) else 0
            self._gate = Scorer(weights, f"{name}.gate", hidden, rows, "gelu")
        self._layer_gates = [
            [weights.exact(f"{name}.gates.{layer}.scores.{part}") for part in ("weight", "bias")]
            for layer in range(spec.layers if spec.exits_layers else 0)
        ]
        self._gate_norm = weights.norm(f"{name}.gate_norm", spec)
        self._final_norm = weights.norm(f"{name}.final_norm", spec)
        self._rows = TickRows(self._state.rows)
        # All layers share this scratch. `_normed` is the input of whichever product comes next.
        self._normed = torch.empty(rows, spec.width, dtype=weights.dtype, device=device)
        self._inner, self._pair_outputs, self._partials = {}, {}, {}
        for kind, part in spec.block.sublayers.items():
            top_k = part.routing.top_k if part.routing else 1
            self._inner[kind] = [self._normed.new_empty(rows * top_k, part.width) for _ in range(2)]
            self._pair_outputs[kind] = torch.empty(rows, top_k, spec.width, device=device)
            if isinstance(part, Attention):
                self._partials[kind] = make_partials(part, device)
        self._halting = Halting(spec, self._state, self.layers[0][0].before, self._normed)

    def tick(self, bound: int) -> None:
        rows, first = self._rows, self.layers[0][0]
        rows.select(bound, self._bucket_sizes)
        self._halting.enter(rows.live, self._embedding, self._positions, self._spec.embedding_scale)
        self._write_entries(first, rows.live if self._spec.exits else rows.entering)
        if self._spec.exits_layers:
            self._run_with_layer_exits(bound)
            return
        following = [*(layer[0].before for layer in self.layers[1:]), self._gate_norm]
        for layer, norm in enumerate(following):
            if layer > 0:
                self._write_entries(self.layers[layer][0], rows.live)
            self._run_layer(layer, rows.live, norm)
        if self._spec.exits:
            assert self._gate is not None
            assert self._gate.bias is not None
            self._halting.exit(rows.live, self._gate_norm, self._gate.scores, self._gate.bias)
            return
        if self._gate is None:
            self._halting.update(rows.live, None, None)
        else:
            hidden = self._gate.features(self._normed, rows.continuing)
            self._halting.update(rows.live, hidden, self._gate.scores)
        if self._spec.loops > 1:
            self._write_entries(first, rows.continuing)

    def outputs(self, halted: Selection) -> Tensor:
        """Returns the stack's output, [rows, width], which is valid at the selected rows only."""
        self._final_norm.apply(self._state.rows.mixture, halted, self._normed)
        return self._normed

    def _run_with_layer_exits(self, bound: int) -> None:
        """Runs the layers once. A row that has exited only writes its keys and values."""
        all_rows = live = self._rows.live
        for layer, gate in enumerate(self._layer_gates):
            if layer > 0:
                attention, live = self.layers[layer][0], self._rows.continuing
                attention.before.apply(self._state.rows.raw, all_rows, self._normed)
                self._write_entries(attention, all_rows)
                live.select_live(self._state.rows, bound)
            self._run_layer(layer, live, None)
            self._halting.exit(live, self._gate_norm, *gate)

    def _run_layer(self, layer: int, live: Selection, following: Norm | None) -> None:
        """Runs one layer. Given the `following` norm, it leaves the normed rows in `_normed`."""
        sublayers = self.layers[layer]
        norms = [None if self._spec.block.parallel else later.before for later in sublayers[1:]]
        for number, (sublayer, norm) in enumerate(zip(sublayers, [*norms, following], strict=True)):
            self._run(sublayer, live, norm, layer * len(sublayers) + number)

    def _run(
        self, sublayer: Sublayer, live: Selection, following: Norm | None, number: int
    ) -> None:
        rows, part, x = self._state.rows, sublayer.spec, self._normed
        work: Plan | Selection = live
        if part.routing is not None:
            work, router = sublayer.plan, sublayer.router
            assignments = self._state.assignments[number % len(self._state.assignments)]
            records = assignments, self._state.trace, rows.loop, number
            work.route(router.features(x, live), router.scores, live, *records)
        (inner, spare), outputs = self._inner[sublayer.kind], self._pair_outputs[sublayer.kind]
        if isinstance(part, Attention):
            sublayer.first.expand(x, work, spare)
            if self._rope is not None:
                apply_rope(spare, part.heads, sublayer.query_norm, self._rope, rows.position, live)
            attended = inner if part.projects_values else outputs
            attend(part, sublayer.keys, rows, live, spare, attended, self._partials[sublayer.kind])
        elif sublayer.up_proj is not None:
            sublayer.up_proj.expand(x, work, spare)
            sublayer.first.expand(x, work, inner, up_outputs=spare)
        else:
            sublayer.first.expand(x, work, inner)
        if sublayer.second is not None:
            sublayer.second.contract(inner, work, outputs.flatten(0, 1))
        add_and_normalise(
            *(rows.raw, outputs, live, sublayer.after),
            following=following or Norm(),
            normed=None if following is None else x,
            on_output=sublayer.on_output,
            skip=isinstance(part, FeedForward) or part.skip,
        )

    def _write_entries(self, sublayer: Sublayer, rows: Selection) -> None:
        if sublayer.key_value is not None:
            entries, targets = sublayer.keys.entries, self._halting.next_entry
            sublayer.key_value.dense(self._normed, rows, entries, targets)
            if sublayer.second is None:  # after the product, which may store past its last column
                copy_values(self._normed, rows, entries, targets)
            if self._rope is not None:
                heads = self._spec.block.self_attention.kv_heads
                position = self._state.rows.position
                apply_rope(entries, heads, sublayer.key_norm, self._rope, position, rows, targets)


def _load_layers(
    spec: StackSpec, name: StackName, weights: Weights, state: State, bucket_sizes: Tensor
) -> list[list[Sublayer]]:
    cache, causal = state.stacks[name].cache, name == "decoder"
    rows = len(state.stacks[name].rows.status)
    score_bias = weights.exact(f"{name}.position_bias")
    if score_bias is not None:
        score_bias = bias_by_distance(spec, score_bias, causal=causal)

    def load(layer: int, kind: str, sizes: Tensor) -> Sublayer:
        prefix, entries = f"{name}.layers.{layer}.{kind}", cache.entries[layer]
        sublayer = Sublayer(spec, kind, prefix, weights, rows, sizes)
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
                shaping=weights.exact(f"{prefix}.shaping"),
            )
        return sublayer

    return [
        [load(layer, *part) for part in zip(spec.block.sublayers, sizes, strict=True)]
        for layer, sizes in enumerate(bucket_sizes)
    ]
