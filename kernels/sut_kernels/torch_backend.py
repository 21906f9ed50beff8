"""The plain backend: PyTorch operations and a loop over experts, on any device."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from sut_kernels.interface import ReadTensor
from sut_kernels.positions import bias_by_distance, position_table
from sut_kernels.spec import (
    MAX_DISTANCE,
    RELATIVE_CENTRE,
    ROUTER_EPSILON,
    Attention,
    BucketBias,
    FeedForward,
    ModelSpec,
    Relative,
    StackName,
)
from sut_kernels.state import EMITTING, ENTERING, LIVE, NEVER_EMITS, STOPPED, State
from sut_kernels.tensors import tensor_shapes

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "swish": functional.silu,
}
_FEATURES = {*ACTIVATIONS, "layer", "rms", "pre", "post"}
_FEATURES |= {"Sinusoids", "Relative", "BucketBias", "TopK", "Mixture"}
_MAX_GATHERED_ENTRIES = 1 << 14  # bounds attention's memory


class TorchBackend:
    def __init__(self, spec: ModelSpec, read: ReadTensor, state: State) -> None:
        spec.require_known("the torch backend", _FEATURES)
        self._spec, self._state = spec, state
        entries = state.stacks["decoder"].cache.entries
        self._weights = {}
        for name in tensor_shapes(spec):
            exact = "norm" in name or ".scores." in name or name.endswith(("relative", "bias"))
            self._weights[name] = read(name).to(entries.device, None if exact else entries.dtype)
        self._stacks = {name: _Stack(spec, name, self._weights, state) for name in spec.stacks}

    def tick(self, stack: StackName, rows: int) -> None:
        self._stacks[stack].tick(rows)

    def emit(self, rows: int) -> None:
        decoder, sampled = self._state.stacks["decoder"], self._state.sampled
        fields, special = decoder.rows, self._spec.special_tokens
        index = (fields.status[:rows] == EMITTING).nonzero()[:, 0]
        if len(index) == 0:
            return
        position, temperature = fields.position[index], fields.temperature[index, None]
        kv_slots = decoder.cache.kv_slots[fields.seq_slot[index], position]
        log_probs = self.log_probs(index)
        allowed = log_probs.clone()
        allowed[:, special.pad] = -math.inf
        allowed[position < fields.min_position[index], special.end] = -math.inf
        best, tokens = allowed.max(dim=1)
        if temperature.any():
            running = ((allowed - best[:, None]) / temperature).exp().double().cumsum(dim=1)
            goal = sampled.uniforms[kv_slots, None] * running[:, -1:]
            drawn = (running > goal).byte().argmax(dim=1)
            tokens = torch.where(temperature[:, 0] > 0, drawn, tokens)
        sampled.tokens[kv_slots] = fields.token[index] = tokens.int()
        sampled.log_probs[kv_slots] = log_probs.gather(1, tokens[:, None])[:, 0]
        ends = (tokens == special.end) | (position == fields.last_position[index])
        fields.status[index] = torch.where(ends, STOPPED, ENTERING).int()
        fields.position[index] = position + ~ends

    def project_source(self, rows: Tensor, entries: Tensor) -> None:
        encoded = self._stacks["encoder"].output(rows)
        for layer, cache in enumerate(self._state.stacks["decoder"].cache.entries):
            name = f"layers.{layer}.cross_attention.key_value"
            cache[entries] = self._stacks["decoder"].linear(name, encoded).to(cache.dtype)

    def likeliest(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        values, ids = self.log_probs(rows).topk(count, dim=1)
        return values, ids

    def log_probs(self, rows: Tensor) -> Tensor:
        weight = self._weights[self._spec.embedding_name("output")]
        logits = (self._stacks["decoder"].output(rows).to(weight.dtype) @ weight.T).float()
        if self._spec.logit_bias:
            logits += self._weights["logit_bias"]
        return logits.log_softmax(dim=1)


class _Stack:
    def __init__(
        self, model: ModelSpec, name: StackName, weights: dict[str, Tensor], state: State
    ) -> None:
        self._spec, self._causal = model.stacks[name], name == "decoder"
        self._pre_norm = self._spec.block.norm.placement == "pre"
        self._embedding = weights[model.embedding_name(name)]
        self._weights = {key.removeprefix(f"{name}."): value for key, value in weights.items()}
        self._rows, self._cache = state.stacks[name].rows, state.stacks[name].cache
        self._assignments = state.stacks[name].assignments
        self._source_entries = state.source_entries
        self._positions = position_table(self._spec).to(self._rows.raw.device)
        if isinstance(self._spec.block.self_attention.positions, BucketBias):
            by_bucket = self._weights["position_bias"]
            self._score_bias = bias_by_distance(self._spec, by_bucket, causal=self._causal)

    def tick(self, bound: int) -> None:
        status = self._rows.status[:bound]
        if len(entering := (status == ENTERING).nonzero()[:, 0]):
            self._enter(entering)
        if len(live := (status == LIVE).nonzero()[:, 0]):
            x = self._rows.raw[live]
            for layer in range(self._spec.layers):
                x = self._block(live, x, layer)
            self._halt(live, x)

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
        rows.raw[index] = rows.mixture[index] = x + self._positions[rows.position[index]]
        rows.settled[index] = rows.log_remaining[index] = rows.loop[index] = 0
        rows.status[index] = LIVE
        self._cache.loops[self._own_kv_slots(index)] = 0
        self._write_entries(index, rows.mixture[index], layer=0)

    def _block(self, index: Tensor, x: Tensor, layer: int) -> Tensor:
        if layer > 0:  # the first layer's entries were written before the loop began
            self._write_entries(index, x, layer)
        for number, (kind, part) in enumerate(self._spec.block.sublayers.items()):
            name = f"layers.{layer}.{kind}"
            inner = self._norm(f"{name}.norm", x) if self._pre_norm else x
            experts, weights = self._route(name, part, inner, number)
            pairs = inner[:, None].expand(-1, weights.shape[1], -1)
            if isinstance(part, FeedForward):
                hidden = ACTIVATIONS[part.activation](self._project(f"{name}.up", pairs, experts))
                if part.gated:
                    hidden = hidden * self._project(f"{name}.multiplier", pairs, experts)
                outputs = self._project(f"{name}.down", hidden, experts)
            else:
                queries = self._project(f"{name}.query", pairs, experts)
                attended = self._attention(index, queries, part, layer, kind == "self_attention")
                outputs = self._project(f"{name}.output", attended, experts)
            x = x + (outputs * weights[:, :, None]).sum(dim=1)
            if not self._pre_norm:
                x = self._norm(f"{name}.norm", x)
        return x

    def _route(
        self, name: str, part: Attention | FeedForward, x: Tensor, number: int
    ) -> tuple[Tensor | None, Tensor]:
        """Each row's experts and their weights, [rows, top_k]. With no router, None and ones."""
        if part.routing is None:
            return None, x.new_ones(len(x), 1)
        chosen, experts = self._scores(f"{name}.router", x).softmax(1).topk(part.routing.top_k)
        counts = experts.flatten().bincount(minlength=self._assignments.shape[1])
        self._assignments[number] += counts
        return experts, chosen / (chosen.sum(dim=1, keepdim=True) + ROUTER_EPSILON)

    def _halt(self, index: Tensor, raw: Tensor) -> None:
        rows = self._rows
        remaining = rows.log_remaining[index, None].exp()
        rows.raw[index] = raw
        rows.mixture[index] = rows.settled[index] + remaining * raw
        rows.loop[index] += 1
        self._cache.loops[self._own_kv_slots(index)] = rows.loop[index]
        halts = rows.loop[index] == rows.max_loops[index]
        early, raw, remaining = index[~halts], raw[~halts], remaining[~halts]
        self._write_entries(early, rows.mixture[early], layer=0)
        if self._spec.halting is not None:
            gate_input = self._norm("gate_norm", raw) if self._spec.halting.gate_norm else raw
            go, halt = self._scores("gate", gate_input).unbind(dim=1)
            rows.settled[early] += remaining * (halt - go).sigmoid()[:, None] * raw
            rows.log_remaining[early] += functional.logsigmoid(go - halt)
            halts |= rows.log_remaining[index] < rows.log_floor[index]
        halted = index[halts]
        emits = rows.last_position[halted] != NEVER_EMITS
        rows.status[halted] = torch.where(emits, EMITTING, STOPPED).int()

    def _own_kv_slots(self, index: Tensor) -> Tensor:
        return self._cache.kv_slots[self._rows.seq_slot[index], self._rows.position[index]]

    def _write_entries(self, index: Tensor, x: Tensor, layer: int) -> None:
        name, cache = f"layers.{layer}.self_attention", self._cache.entries[layer]
        x = self._norm(f"{name}.norm", x) if self._pre_norm else x
        entries = self._own_kv_slots(index).long() * self._spec.loops + self._rows.loop[index]
        cache[entries] = self.linear(f"{name}.key_value", x).to(cache.dtype)

    def _attention(
        self, index: Tensor, queries: Tensor, part: Attention, layer: int, own: bool
    ) -> Tensor:
        causal = own and self._causal
        counts = self._rows.position[index] + 1 if causal else self._rows.source_length[index]
        size = max(1, _MAX_GATHERED_ENTRIES // int(counts.max()))
        chunks = zip(*(torch.split(x, size) for x in (index, queries, counts)), strict=True)
        return torch.cat([self._attend(i, q, c, part, layer, own) for i, q, c in chunks])

    def _attend(
        self, index: Tensor, queries: Tensor, counts: Tensor, part: Attention, layer: int, own: bool
    ) -> Tensor:
        """Queries and result are [rows, top_k, attention width]."""
        rows, heads = self._rows, (part.heads, part.head_width)
        key_index = torch.arange(int(counts.max()), device=index.device)
        visible = key_index < counts[:, None]
        # Hidden keys read position 0 instead: an unwritten entry may hold NaN.
        places = (rows.seq_slot[index, None], key_index * visible)
        if own:
            kv_slots = self._cache.kv_slots[places].long()
            loop = torch.minimum(rows.loop[index, None], self._cache.loops[kv_slots])
            entries = kv_slots * self._spec.loops + loop
        else:
            entries = self._source_entries[places]
        gathered = self._cache.entries[layer][entries].float()
        keys, values = gathered.view(*entries.shape, 2, *heads).unbind(dim=2)
        queries = queries.view(*queries.shape[:2], *heads) * part.scale
        distance = key_index - rows.position[index, None]
        if isinstance(part.positions, Relative):
            vectors = self._weights[f"layers.{layer}.self_attention.relative"].permute(2, 0, 1)
            keys = keys + vectors[distance.clamp(-MAX_DISTANCE, MAX_DISTANCE) + RELATIVE_CENTRE]
        scores = torch.einsum("rkhe,rshe->rkhs", queries, keys)
        if isinstance(part.positions, BucketBias):
            bias = self._score_bias[:, distance + self._spec.max_positions - 1]
            scores = scores + bias.transpose(0, 1)[:, None]
        scores = scores.masked_fill(~visible[:, None, None], -math.inf)
        return torch.einsum("rkhs,rshe->rkhe", scores.softmax(dim=-1), values).flatten(2)

    def _project(self, name: str, pairs: Tensor, experts: Tensor | None) -> Tensor:
        """[rows, top_k, in] through the experts [rows, top_k] to [rows, top_k, out]."""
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
