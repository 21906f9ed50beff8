"""One tick of an encoder or decoder, as a fixed sequence of launches."""

import torch
from torch import Tensor

from sut_kernels.positions import position_table
from sut_kernels.spec import Attention, FeedForward, Mixture, ModelSpec, StackName
from sut_kernels.state import State
from sut_kernels.triton_backend.attention import Attender
from sut_kernels.triton_backend.halting import Halting
from sut_kernels.triton_backend.layers import Scorer, Sublayer, load_layers
from sut_kernels.triton_backend.norm import Norm, add_and_normalise
from sut_kernels.triton_backend.projection import Projection, copy_values
from sut_kernels.triton_backend.routing import Plan
from sut_kernels.triton_backend.selection import Selection, TickRows, padded
from sut_kernels.triton_backend.tiles import SPLIT_ITEMS
from sut_kernels.triton_backend.weights import Weights


class Stack:
    def __init__(self, model: ModelSpec, name: StackName, weights: Weights, state: State) -> None:
        self._spec = spec = model.stacks[name]
        self._state = state.stacks[name]
        rows, device = len(self._state.rows.status), weights.device
        self._embedding = weights.embedding(model.embedding_name(name))
        positions = position_table(spec)
        self._positions = None if positions is None else positions.to(device)
        sublayers, experts = self._state.assignments.shape
        self._bucket_sizes = torch.zeros(
            spec.layers, sublayers, padded(experts), dtype=torch.int32, device=device
        )
        self.layers = load_layers(spec, name, weights, self._state, self._bucket_sizes)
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
        self._queries, self._inner, self._parts = {}, {}, {}
        for kind, part in spec.block.sublayers.items():
            pairs = rows * (part.routing.top_k if part.routing else 1)
            self._inner[kind] = self._normed.new_empty(pairs, part.width)
            self._parts[kind] = torch.empty(max(pairs, SPLIT_ITEMS), spec.width, device=device)
            if isinstance(part, Attention):
                self._queries[kind] = torch.empty_like(self._inner[kind])
        cache, fields = self._state.cache, self._state.rows
        self.attenders = {
            "self_attention": Attender(
                *(spec.block.self_attention, fields, cache.kv_slots, weights.dtype),
                causal=name == "decoder",
                loops=spec.loops,
                slot_loops=cache.loops if spec.loops > 1 else None,
            )
        }
        if (cross := spec.block.cross_attention) is not None:
            table = state.source_entries
            self.attenders["cross_attention"] = Attender(cross, fields, table, weights.dtype)
        # A decoder's first rows are the sequence slots' own. A larger bound suggests a prompt.
        self._decoding_bound = padded(len(cache.kv_slots)) if name == "decoder" else 0
        self._halting = Halting(spec, self._state, self.layers[0][0].before, self._normed)

    def tick(self, bound: int) -> None:
        rows, first = self._rows, self.layers[0][0]
        rows.select(bound, self._bucket_sizes)
        self._halting.enter(rows.live, self._embedding, self._positions, self._spec.embedding_scale)
        self._plan_attention(rows.live)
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
                self._plan_attention(live)
            self._run_layer(layer, live, None)
            self._halting.exit(live, self._gate_norm, *gate)

    def _plan_attention(self, live: Selection) -> None:
        decoding = live.bound <= self._decoding_bound
        # Only a draft gives a sequence several decoding rows, and a model that halts takes none.
        tiled = not decoding or self._spec.halting is None
        for attender in self.attenders.values():
            attender.plan(live, decoding=decoding, tiled=tiled)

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
        inner, parts = self._inner[sublayer.kind], self._parts[sublayer.kind]
        expanded = self._queries.get(sublayer.kind, inner)
        if isinstance(sublayer.first, Projection):
            self._project(sublayer, sublayer.first, live)
        else:
            sublayer.first.expand(x, work, expanded)
        if isinstance(part, Attention):
            attended = inner if part.projects_values else parts
            self.attenders[sublayer.kind].attend(sublayer.keys, expanded, attended)
        second = sublayer.second
        outputs = parts[:, None] if second is None else second.contract(inner, work, parts)
        add_and_normalise(
            *(rows.raw, outputs, live, sublayer.after),
            following=following or Norm(),
            normed=None if following is None else x,
            on_output=sublayer.on_output,
            skip=isinstance(part, FeedForward) or part.skip,
        )

    def _write_entries(self, sublayer: Sublayer, rows: Selection) -> None:
        """Does nothing for a sublayer that makes its keys and values together with its queries."""
        if sublayer.key_value is not None:
            self._project(sublayer, sublayer.key_value, rows)

    def _project(self, sublayer: Sublayer, projection: Projection, rows: Selection) -> None:
        entries, targets = sublayer.keys.entries, self._halting.next_entry
        projection.apply(self._normed, rows, self._queries[sublayer.kind], entries, targets)
        if sublayer.second is None and projection.query_width < len(projection.weight):
            copy_values(self._normed, rows, entries, targets)
