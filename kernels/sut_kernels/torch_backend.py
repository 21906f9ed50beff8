"""The plain backend: PyTorch operations and a loop over experts, on any device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from sut_kernels.interface import ReadTensor
from sut_kernels.positions import position_table
from sut_kernels.shapes import (
    END_ID,
    MAX_DISTANCE,
    NORM_EPSILON,
    PAD_ID,
    RELATIVE_CENTRE,
    ROUTER_EPSILON,
    ModelShape,
    StackName,
)
from sut_kernels.state import EMITTING, ENTERING, LIVE, NEVER_EMITS, STOPPED, State

_MAX_GATHERED_ENTRIES = 1 << 14  # bounds attention's memory


class TorchBackend:
    def __init__(self, shape: ModelShape, read: ReadTensor, state: State) -> None:
        self._shape, self._state = shape, state
        entries = state.stacks["decoder"].cache.entries
        self._weights = {}
        for name in shape.tensors():
            exact = "norm" in name or ".scores." in name or name.endswith(".relative")
            self._weights[name] = read(name).to(entries.device, None if exact else entries.dtype)
        self._stacks = {name: _Stack(shape, name, self._weights, state) for name in shape.stacks}

    def tick(self, stack: StackName, rows: int) -> None:
        self._stacks[stack].tick(rows)

    def emit(self, rows: int) -> None:
        stack, sampled = self._state.stacks["decoder"], self._state.sampled
        index = (stack.rows.status[:rows] == EMITTING).nonzero()[:, 0]
        if len(index) == 0:
            return
        position, temperature = stack.rows.position[index], stack.rows.temperature[index, None]
        kv_slots = stack.cache.kv_slots[stack.rows.seq_slot[index], position]
        log_probs = self.log_probs(index)
        allowed = log_probs.clone()
        allowed[:, PAD_ID] = -math.inf
        allowed[position < stack.rows.min_position[index], END_ID] = -math.inf
        best, tokens = allowed.max(dim=1)
        if temperature.any():
            running = ((allowed - best[:, None]) / temperature).exp().double().cumsum(dim=1)
            drawn = (
                (running > sampled.uniforms[kv_slots, None] * running[:, -1:]).byte().argmax(dim=1)
            )
            tokens = torch.where(temperature[:, 0] > 0, drawn, tokens)
        sampled.tokens[kv_slots] = stack.rows.token[index] = tokens.int()
        sampled.log_probs[kv_slots] = log_probs.gather(1, tokens[:, None])[:, 0]
        ends = (tokens == END_ID) | (position == stack.rows.last_position[index])
        stack.rows.status[index] = torch.where(ends, STOPPED, ENTERING).int()
        stack.rows.position[index] = position + ~ends

    def project_source(self, rows: Tensor, entries: Tensor) -> None:
        weight = self._weights["decoder.cross_attention.key_value.weight"]
        projected = self._stacks["encoder"].output(rows).to(weight.dtype) @ weight.T
        self._state.stacks["decoder"].cache.entries[entries] = projected

    def likeliest(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        values, ids = self.log_probs(rows).topk(count, dim=1)
        return values, ids

    def log_probs(self, rows: Tensor) -> Tensor:
        weight = self._weights[self._shape.embedding_name("output")]
        logits = self._stacks["decoder"].output(rows).to(weight.dtype) @ weight.T
        return logits.log_softmax(dim=1, dtype=torch.float32)


class _Stack:
    def __init__(
        self, model: ModelShape, name: StackName, weights: dict[str, Tensor], state: State
    ) -> None:
        self._model, self._name, self._shape = model, name, model.stacks[name]
        self._weights = {key.removeprefix(f"{name}."): value for key, value in weights.items()}
        self._rows, self._cache = state.stacks[name].rows, state.stacks[name].cache
        self._assignments = state.stacks[name].assignments
        self._source_entries = state.source_entries
        self._positions = position_table(model, name).to(self._rows.raw.device)

    def tick(self, bound: int) -> None:
        status = self._rows.status[:bound]
        if len(entering := (status == ENTERING).nonzero()[:, 0]):
            self._enter(entering)
        if len(live := (status == LIVE).nonzero()[:, 0]):
            self._halt(live, self._block(live))

    def output(self, index: Tensor) -> Tensor:
        mixture = self._rows.mixture[index]
        return self._norm("final_norm", mixture) if self._shape.final_norm else mixture

    def _enter(self, index: Tensor) -> None:
        rows = self._rows
        embedded = self._weights[self._model.embedding_name(self._name)][rows.token[index]].float()
        x = embedded * self._model.embedding_scale(self._name)
        rows.raw[index] = rows.mixture[index] = x + self._positions[rows.position[index]]
        rows.settled[index] = rows.log_remaining[index] = rows.step[index] = 0
        rows.status[index] = LIVE
        self._cache.steps[self._own_kv_slots(index)] = 0
        self._write_entries(index)

    def _block(self, index: Tensor) -> Tensor:
        x = self._rows.raw[index]
        for number, sublayer in enumerate(self._model.routers(self._name)):
            inner = self._norm(f"{sublayer}.norm", x) if self._shape.pre_norm else x
            feeds_forward = sublayer == "feed_forward"
            top_k = self._shape.ff_top_k if feeds_forward else self._shape.attention_top_k
            chosen, experts = self._scores(f"{sublayer}.router", inner).softmax(1).topk(top_k)
            self._assignments[number] += experts.flatten().bincount(
                minlength=self._assignments.shape[1]
            )
            pairs = inner[:, None].expand(-1, top_k, -1)
            if feeds_forward:
                hidden = self._experts("feed_forward.up", pairs, experts)
                activation = getattr(functional, self._model.activation)
                outputs = self._experts("feed_forward.down", activation(hidden), experts)
            else:
                queries = self._experts(f"{sublayer}.query", pairs, experts)
                attended = self._attention(index, queries, own=sublayer == "self_attention")
                outputs = self._experts(f"{sublayer}.output", attended, experts)
            weights = chosen / (chosen.sum(dim=1, keepdim=True) + ROUTER_EPSILON)
            x = x + (outputs * weights[:, :, None]).sum(dim=1)
            if not self._shape.pre_norm:
                x = self._norm(f"{sublayer}.norm", x)
        return x

    def _halt(self, index: Tensor, raw: Tensor) -> None:
        rows = self._rows
        remaining = rows.log_remaining[index, None].exp()
        rows.raw[index] = raw
        rows.mixture[index] = rows.settled[index] + remaining * raw
        rows.step[index] += 1
        self._cache.steps[self._own_kv_slots(index)] = rows.step[index]
        halts = rows.step[index] == rows.max_steps[index]
        early, raw, remaining = index[~halts], raw[~halts], remaining[~halts]
        self._write_entries(early)
        if self._shape.halts:
            gate_input = self._norm("gate_norm", raw) if self._shape.gate_norm else raw
            go, halt = self._scores("gate", gate_input).unbind(dim=1)
            rows.settled[early] += remaining * (halt - go).sigmoid()[:, None] * raw
            rows.log_remaining[early] += functional.logsigmoid(go - halt)
            halts |= rows.log_remaining[index] < rows.log_floor[index]
        halted = index[halts]
        emits = rows.last_position[halted] != NEVER_EMITS
        rows.status[halted] = torch.where(emits, EMITTING, STOPPED).int()

    def _own_kv_slots(self, index: Tensor) -> Tensor:
        return self._cache.kv_slots[self._rows.seq_slot[index], self._rows.position[index]]

    def _write_entries(self, index: Tensor) -> None:
        x = self._rows.mixture[index]
        if self._shape.pre_norm:
            x = self._norm("self_attention.norm", x)
        weight = self._weights["self_attention.key_value.weight"]
        entries = self._own_kv_slots(index).long() * self._shape.steps + self._rows.step[index]
        self._cache.entries[entries] = x.to(weight.dtype) @ weight.T

    def _attention(self, index: Tensor, queries: Tensor, *, own: bool) -> Tensor:
        causal = own and self._name == "decoder"
        counts = self._rows.position[index] + 1 if causal else self._rows.source_length[index]
        size = max(1, _MAX_GATHERED_ENTRIES // int(counts.max()))
        chunks = zip(*(torch.split(x, size) for x in (index, queries, counts)), strict=True)
        return torch.cat([self._attend(i, q, c, own=own) for i, q, c in chunks])

    def _attend(self, index: Tensor, queries: Tensor, counts: Tensor, *, own: bool) -> Tensor:
        """Queries and result are [rows, top_k, attention_width]."""
        rows, heads = self._rows, (self._shape.heads, self._shape.head_width)
        key_index = torch.arange(int(counts.max()), device=index.device)
        visible = key_index < counts[:, None]
        # Hidden keys read position 0 instead: an unwritten entry may hold NaN.
        places = (rows.seq_slot[index, None], key_index * visible)
        if own:
            kv_slots = self._cache.kv_slots[places].long()
            depth = torch.minimum(rows.step[index, None], self._cache.steps[kv_slots])
            entries = kv_slots * self._shape.steps + depth
        else:
            entries = self._source_entries[places]
        gathered = self._cache.entries[entries].float()
        keys, values = gathered.view(*entries.shape, 2, *heads).unbind(dim=2)
        queries = queries.view(*queries.shape[:2], *heads) * self._shape.head_width**-0.5
        if own:
            distance = (key_index - rows.position[index, None]).clamp(-MAX_DISTANCE, MAX_DISTANCE)
            by_distance = self._weights["self_attention.relative"].permute(2, 0, 1)
            keys = keys + by_distance[distance + RELATIVE_CENTRE]
        scores = torch.einsum("rkhe,rshe->rkhs", queries, keys)
        scores = scores.masked_fill(~visible[:, None, None], -math.inf)
        return torch.einsum("rkhs,rshe->rkhe", scores.softmax(dim=-1), values).flatten(2)

    def _experts(self, name: str, pairs: Tensor, experts: Tensor) -> Tensor:
        """[rows, top_k, in] through the experts [rows, top_k] to [rows, top_k, out]."""
        weight, bias = self._weights[f"{name}.weight"], self._weights.get(f"{name}.bias")
        outputs = pairs.new_empty(*experts.shape, weight.shape[2])
        for expert in set(experts.flatten().tolist()):
            chosen = (experts == expert).nonzero(as_tuple=True)
            product = (pairs[chosen].to(weight.dtype) @ weight[expert]).float()
            outputs[chosen] = product if bias is None else product + bias[expert]
        return outputs

    def _scores(self, name: str, x: Tensor) -> Tensor:
        if (weight := self._weights.get(f"{name}.hidden.weight")) is not None:
            x = (x.to(weight.dtype) @ weight.T).float() + self._weights[f"{name}.hidden.bias"]
            x = functional.gelu(x) if name == "gate" else x.tanh()
        return x @ self._weights[f"{name}.scores.weight"].T

    def _norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return functional.layer_norm(x, weight.shape, weight, bias, NORM_EPSILON)
