"""The plain backend: PyTorch operations and a loop over experts, on any device."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from sut_kernels.features import BASELINE, require_known
from sut_kernels.folding import folded
from sut_kernels.interface import ReadTensor
from sut_kernels.positions import bias_by_distance, position_table, rotary_table, rotate
from sut_kernels.spec import (
    MAX_DISTANCE,
    RELATIVE_CENTRE,
    ROUTER_EPSILON,
    Attention,
    BucketBias,
    FeedForward,
    Mixture,
    ModelSpec,
    Relative,
    StackName,
)
from sut_kernels.state import EMITTING, ENTERING, FREE, LIVE, NEVER_EMITS, STOPPED, State
from sut_kernels.tensors import tensor_shapes
from sut_kernels.torch_emit import emit

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "swish": functional.silu,
}
_EXACT = ("relative", "bias", "shaping")  # kept in float32, as norms and scores are
_MAX_GATHERED_ENTRIES = 1 << 14  # bounds attention's memory
_MAX_EMITTED_ROWS = 128  # emitted at once, since each needs logits for the whole vocabulary


class TorchBackend:
    def __init__(self, spec: ModelSpec, read: ReadTensor, state: State) -> None:
        require_known(spec, "the torch backend", BASELINE)
        read = folded(spec, read)
        self._spec, self._state = spec, state
        entries = state.stacks["decoder"].cache.entries
        self._weights = {}
        for name in tensor_shapes(spec):
            exact = "norm" in name or ".scores." in name or name.endswith(_EXACT)
            self._weights[name] = read(name).to(entries.device, None if exact else entries.dtype)
        self._stacks = {name: _Stack(spec, name, self._weights, state) for name in spec.stacks}

    def tick(self, stack: StackName, rows: int) -> None:
        self._stacks[stack].tick(rows)

    def emit(self, rows: int) -> None:
        fields = self._state.stacks["decoder"].rows
        emitting = (fields.status[:rows] == EMITTING).nonzero()[:, 0]
        for first in range(0, len(emitting), _MAX_EMITTED_ROWS):
            index = emitting[first : first + _MAX_EMITTED_ROWS]
            emit(self._state, index, self._log_probs(index), self._spec.special_tokens)

    def project_source(self, rows: int) -> None:
        fields = self._state.stacks["encoder"].rows
        index = (fields.status[:rows] == STOPPED).nonzero()[:, 0]
        entries = self._state.source_entries[fields.seq_slot[index], fields.position[index]]
        encoded = self._stacks["encoder"].output(index)
        for layer, cache in enumerate(self._state.stacks["decoder"].cache.entries):
            name = f"layers.{layer}.cross_attention.key_value"
            cache[entries] = self._stacks["decoder"].linear(name, encoded).to(cache.dtype)
        fields.status[index] = FREE

    def _log_probs(self, index: Tensor) -> Tensor:
        weight = self._weights[self._spec.embedding_name("output")]
        logits = (self._stacks["decoder"].output(index).to(weight.dtype) @ weight.T).float()
        if self._spec.logit_bias:
            logits += self._weights["logit_bias"]
        return logits.log_softmax(dim=1)


class _Stack:
    def __init__(
        self, model: ModelSpec, name: StackName, weights: dict[str, Tensor], state: State
    ) -> None:
        self._spec, self._causal = model.stacks[name], name == "decoder"
        self._pre_norm = self._spec.block.norm.placement != "post"
        self._embedding = weights[model.embedding_name(name)]
        self._weights = {key.removeprefix(f"{name}."): value for key, value in weights.items()}
        self._rows, self._cache = state.stacks[name].rows, state.stacks[name].cache
        self._assignments, self._trace = state.stacks[name].assignments, state.stacks[name].trace
        self._source_entries = state.source_entries
        self._positions, self._rope = (
            None if table is None else table.to(self._rows.raw.device)
            for table in (position_table(self._spec), rotary_table(self._spec))
        )
        if isinstance(self._spec.block.self_attention.positions, BucketBias):
            by_bucket = self._weights["position_bias"]
            self._score_bias = bias_by_distance(self._spec, by_bucket, causal=self._causal)

    def tick(self, bound: int) -> None:
        status = self._rows.status[:bound]
        if len(entering := (status == ENTERING).nonzero()[:, 0]):
            self._enter(entering)
        live = (status == LIVE).nonzero()[:, 0]
        if len(live) and self._spec.exits_layers:
            self._run_with_layer_exits(live)
        elif len(live):
            x = self._rows.raw[live]
            for layer in range(self._spec.layers):
                if layer > 0 or self._spec.exits:  # otherwise `_enter` or `_halt` wrote them
                    self._write_entries(live, x, layer)
                x = self._block(live, x, layer)
            (self._exit if self._spec.exits else self._halt)(live, x)

    def output(self, index: Tensor) -> Tensor:
        mixture = self._rows.mixture[index]
        return self._norm("final_norm", mixture) if self._spec.final_norm else mixture

    def linear(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights.get(f"{name}.bias")
        product = (x.to(weight.dtype) @ weight.T).float()
        return product if bias is None else product + bias

    def _enter(self, index: Tensor) -> None:
        rows = self._rows
        x = self._embedding[rows.token[index]].float() * self._spec.embedding_scale
        if self._positions is not None:
            x += self._positions[rows.position[index]]
        rows.raw[index] = rows.mixture[index] = x
        rows.settled[index] = rows.log_remaining[index] = rows.loop[index] = 0
        rows.status[index] = LIVE
        self._cache.loops[self._kv_slots(index)] = 0
        if not self._spec.exits:
            self._write_entries(index, rows.mixture[index], layer=0)

    def _run_with_layer_exits(self, index: Tensor) -> None:
        rows, live = self._rows, index
        for layer in range(self._spec.layers):
            if layer > 0:
                readable = index[layer < rows.max_loops[index]]
                self._write_entries(readable, rows.raw[readable], layer)
            if len(live) == 0:
                continue
            rows.raw[live] = rows.mixture[live] = self._block(live, rows.raw[live], layer)
            rows.loop[live] += 1
            if layer + 1 < self._spec.layers:
                normed = self._norm("gate_norm", rows.raw[live])
                self._apply_gate(live, self.linear(f"gates.{layer}.scores", normed)[:, 0])
            halts = rows.log_remaining[live] < rows.log_floor[live]
            halts |= rows.loop[live] == rows.max_loops[live]
            self._stop(live[halts])
            live = live[~halts]

    def _block(self, index: Tensor, x: Tensor, layer: int) -> Tensor:
        sublayers, inner = self._spec.block.sublayers, x
        for number, (kind, part) in enumerate(sublayers.items()):
            name = f"layers.{layer}.{kind}"
            if number == 0 or not self._spec.block.parallel:
                inner = self._norm(f"{name}.norm", x) if self._pre_norm else x
            experts, weights = self._route(name, part, inner, number)
            if experts is not None and self._trace.on:
                place = (index, self._rows.loop[index], layer * len(sublayers) + number)
                self._trace.experts[(*place, slice(experts.shape[1]))] = experts.int()
            pairs = inner[:, None].expand(-1, weights.shape[1], -1)
            if isinstance(part, FeedForward):
                hidden = self._project(f"{name}.{part.activated_projection}", pairs, experts)
                hidden = ACTIVATIONS[part.activation](hidden)
                if part.gated:
                    hidden = hidden * self._project(f"{name}.up_proj", pairs, experts)
                outputs = self._project(f"{name}.down", hidden, experts)
            else:
                queries = self._project(f"{name}.query", pairs, experts)
                queries = self._with_rope(f"{name}.query_norm", index, queries)
                outputs = self._attention(index, queries, layer, kind == "self_attention")
                if part.projects_values:
                    outputs = self._project(f"{name}.output", outputs, experts)
            output = (outputs * weights[:, :, None]).sum(dim=1)
            if self._spec.block.norm.placement == "sandwich":
                output = self._norm(f"{name}.output_norm", output)
            x = output if isinstance(part, Attention) and not part.skip else x + output
            if not self._pre_norm:
                x = self._norm(f"{name}.norm", x)
        return x

    def _route(
        self, name: str, part: Attention | FeedForward, x: Tensor, number: int
    ) -> tuple[Tensor | None, Tensor]:
        """Returns each row's experts and weights, [rows, top_k]; with no router, None and ones."""
        if part.routing is None:
            return None, x.new_ones(len(x), 1)
        chosen, experts = self._scores(f"{name}.router", x).softmax(1).topk(part.routing.top_k)
        counts = experts.flatten().bincount(minlength=self._assignments.shape[1])
        self._assignments[number] += counts
        if part.routing.normalised:
            chosen = chosen / (chosen.sum(dim=1, keepdim=True) + ROUTER_EPSILON)
        return experts, chosen

    def _halt(self, index: Tensor, raw: Tensor) -> None:
        rows = self._rows
        remaining = rows.log_remaining[index, None].exp()
        rows.raw[index] = raw
        rows.mixture[index] = rows.settled[index] + remaining * raw
        rows.loop[index] += 1
        self._cache.loops[self._kv_slots(index)] = rows.loop[index]
        halts = rows.loop[index] == rows.max_loops[index]
        early, raw, remaining = index[~halts], raw[~halts], remaining[~halts]
        self._write_entries(early, rows.mixture[early], layer=0)
        if isinstance(self._spec.halting, Mixture):
            gate_input = self._norm("gate_norm", raw) if self._spec.halting.gate_norm else raw
            go, halt = self._scores("gate", gate_input).unbind(dim=1)
            rows.settled[early] += remaining * (halt - go).sigmoid()[:, None] * raw
            self._apply_gate(early, halt - go)
            halts |= rows.log_remaining[index] < rows.log_floor[index]
        self._stop(index[halts])

    def _exit(self, index: Tensor, raw: Tensor) -> None:
        rows = self._rows
        rows.mixture[index], rows.raw[index] = raw, self._norm("gate_norm", raw)
        rows.loop[index] += 1
        self._apply_gate(index, self.linear("gate.scores", rows.raw[index])[:, 0])
        halts = rows.log_remaining[index] < rows.log_floor[index]
        halts |= rows.loop[index] == rows.max_loops[index]
        going = index[~halts]
        self._cache.loops[self._kv_slots(going)] = rows.loop[going]
        self._stop(index[halts])

    def _apply_gate(self, index: Tensor, halt_logit: Tensor) -> None:
        """Takes the gate's probability of halting out of what remains, and traces it."""
        self._rows.log_remaining[index] += functional.logsigmoid(-halt_logit)
        if self._trace.on:
            self._trace.halts[index, self._rows.loop[index] - 1] = halt_logit.sigmoid()

    def _stop(self, halted: Tensor) -> None:
        rows = self._rows
        emits = rows.last_position[halted] != NEVER_EMITS
        rows.status[halted] = torch.where(emits, EMITTING, STOPPED).int()

    def _kv_slots(self, index: Tensor) -> Tensor:
        return self._cache.kv_slots[self._rows.seq_slot[index], self._rows.position[index]]

    def _write_entries(self, index: Tensor, x: Tensor, layer: int) -> None:
        name, cache = f"layers.{layer}.self_attention", self._cache.entries[layer]
        x = self._norm(f"{name}.norm", x) if self._pre_norm else x
        kv_slots, attention = self._kv_slots(index).long(), self._spec.block.self_attention
        entries = kv_slots * self._spec.loops + self._cache.loops[kv_slots]
        projected = self.linear(f"{name}.key_value", x)
        keys, values = projected.chunk(2, dim=1) if attention.projects_values else (projected, x)
        keys = self._with_rope(f"{name}.key_norm", index, keys)
        cache[entries] = torch.cat([keys, values], dim=1).to(cache.dtype)

    def _with_rope(self, norm: str, index: Tensor, x: Tensor) -> Tensor:
        """Applies the norm on each head, if any, and then RoPE to queries or keys."""
        if self._rope is None:
            return x
        attention, epsilon = self._spec.block.self_attention, self._spec.block.norm.epsilon
        heads = x.flatten(1).unflatten(1, (-1, attention.head_width))
        if attention.head_norm:
            weight = self._weights[f"{norm}.weight"]
            heads = functional.rms_norm(heads, weight.shape, weight, epsilon)
        return rotate(heads, self._rope[self._rows.position[index], None]).view_as(x)

    def _attention(self, index: Tensor, queries: Tensor, layer: int, is_self: bool) -> Tensor:
        causal = is_self and self._causal
        counts = self._rows.position[index] + 1 if causal else self._rows.source_length[index]
        size = max(1, _MAX_GATHERED_ENTRIES // int(counts.max()))
        chunks = zip(*(torch.split(x, size) for x in (index, queries, counts)), strict=True)
        return torch.cat([self._attend(i, q, c, layer, is_self) for i, q, c in chunks])

    def _attend(
        self, index: Tensor, queries: Tensor, counts: Tensor, layer: int, is_self: bool
    ) -> Tensor:
        """Queries and result are [rows, top_k, attention width]."""
        part = self._spec.block.self_attention if is_self else self._spec.block.cross_attention
        assert part is not None
        rows, heads = self._rows, (part.kv_heads, part.head_width)
        key_index = torch.arange(int(counts.max()), device=index.device)
        visible = key_index < counts[:, None]
        # Hidden keys read position 0 instead: an unwritten entry may hold NaN.
        places = (rows.seq_slot[index, None], key_index * visible)
        if is_self:
            kv_slots = self._cache.kv_slots[places].long()
            loop = torch.minimum(rows.loop[index, None], self._cache.loops[kv_slots])
            entries = kv_slots * self._spec.loops + loop
        else:
            entries = self._source_entries[places]
        gathered = self._cache.entries[layer][entries].float()
        keys, values = gathered.view(*entries.shape, 2, *heads).unbind(dim=2)
        # A group's heads share their keys, as a row's experts do, so both go on one axis.
        queries = queries.view(len(index), -1, part.kv_heads, part.group, part.head_width)
        queries = queries.transpose(2, 3).flatten(1, 2) * part.scale
        distance = key_index - rows.position[index, None]
        if isinstance(part.positions, Relative):
            vectors = self._weights[f"layers.{layer}.self_attention.relative"].permute(2, 0, 1)
            keys = keys + vectors[distance.clamp(-MAX_DISTANCE, MAX_DISTANCE) + RELATIVE_CENTRE]
        scores = torch.einsum("rkhe,rshe->rkhs", queries, keys)
        if isinstance(part.positions, BucketBias):
            bias = self._score_bias[:, distance + self._spec.max_positions - 1]
            scores = scores + bias.transpose(0, 1)[:, None]
        scores = scores.masked_fill(~visible[:, None, None], -math.inf)
        weights = scores.softmax(dim=-1)
        if part.shaped:
            shaping = self._weights[f"layers.{layer}.self_attention.shaping"]
            alpha, beta, gamma = shaping.T[..., None]
            identity = (distance == 0)[:, None, None]
            uniform = (visible / counts[:, None])[:, None, None]
            weights = alpha * identity + beta * weights - gamma * uniform
        attended = torch.einsum("rkhs,rshe->rkhe", weights, values)
        return torch.unflatten(attended, 1, (-1, part.group)).transpose(2, 3).flatten(2)

    def _project(self, name: str, pairs: Tensor, experts: Tensor | None) -> Tensor:
        """Maps [rows, top_k, in] through the experts [rows, top_k] to [rows, top_k, out]."""
        if experts is None:
            return self.linear(name, pairs)
        weight, bias = self._weights[f"{name}.weight"], self._weights.get(f"{name}.bias")
        outputs = pairs.new_empty(*experts.shape, weight.shape[2])
        for expert in set(experts.flatten().tolist()):
            chosen = (experts == expert).nonzero(as_tuple=True)
            product = (pairs[chosen].to(weight.dtype) @ weight[expert]).float()
            outputs[chosen] = product if bias is None else product + bias[expert]
        return outputs

    def _scores(self, name: str, x: Tensor) -> Tensor:
        if f"{name}.hidden.weight" in self._weights:
            x = self.linear(f"{name}.hidden", x)
            x = functional.gelu(x) if name == "gate" else x.tanh()
        return self.linear(f"{name}.scores", x)

    def _norm(self, name: str, x: Tensor) -> Tensor:
        weight, norm = self._weights[f"{name}.weight"], self._spec.block.norm
        if norm.kind == "rms":
            return functional.rms_norm(x, weight.shape, weight, norm.epsilon)
        bias = self._weights[f"{name}.bias"]
        return functional.layer_norm(x, weight.shape, weight, bias, norm.epsilon)
