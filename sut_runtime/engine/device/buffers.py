"""The backend's `State`, and the host's way to write to it.

A call to numpy costs as much as handling fifty elements, so an iteration's writes of one kind are
gathered in lists and made together.
"""

import functools
import itertools
import math
import struct
from collections.abc import Callable
from typing import Any, get_type_hints

import numpy as np
import torch

from sut_kernels import state
from sut_kernels.cache_format import cache_dtype, entry_length
from sut_kernels.spec import ModelSpec, Stack, StackName
from sut_runtime.engine.device.mirror import Ints, Layout, Mirror, Views, as_array
from sut_runtime.engine.messages import MAX_BIASES, Sampling, Sequence
from sut_runtime.engine.options import PAGE_TOKENS, EngineOptions, can_verify
from sut_runtime.engine.policy import Policy

Fields = tuple[int, ...]

# The fields of a row that the host writes. `enter` expects the token and the position first.
_ROW_INTS = (
    "token",
    "position",
    "status",
    "seq_slot",
    "max_loops",
    "source_length",
    "last_position",
)
# The fields of `Searches` that have one value for each sequence slot, with their `struct` codes.
_SAMPLING = {name: "f" if kind is float else "i" for name, kind in get_type_hints(Sampling).items()}
del _SAMPLING["seed"]  # The host draws the random numbers.
_SEARCH = dict.fromkeys(("prompt_length", "min_position", "forced", "candidates"), "i")
_SEARCH |= {"masked": "i", "bias_count": "i", "previewed": "i"}
_SEARCH |= {"leniency": "f"} | _SAMPLING
_SEARCH_TABLES = ("uniforms", "tokens", "bias_tokens", "biases", "masks")
_CACHE_LINE_BYTES = 64
MIN_TEMPERATURE = 1e-6  # Anything lower is greedy in effect, and would underflow float32.


def spread(runs: list[int], counts: list[int]) -> tuple[Ints, Ints]:
    """Split `runs` into a row for each count, repeat each row that often, and number its copies.

    So `spread([7, 8, 3, 4], [2, 1])` gives `[[7, 8], [7, 8], [3, 4]]` and `[0, 1, 0]`.
    """
    *starts, total = itertools.accumulate(counts, initial=0)
    repeats = np.array(counts)
    copies = as_array(runs).reshape(len(counts), -1).repeat(repeats, axis=0)
    return copies, np.arange(total, dtype=np.int32) - as_array(starts).repeat(repeats)


def sampling_words(leniency: float, sampling: Sampling, vocab_size: int) -> Fields:
    """Give the leniency and the sampling options as the last words of `Buffers.searches`."""
    if sampling.top_k and sampling.top_k >= vocab_size:
        sampling = sampling._replace(top_k=None)
    if 0 < sampling.temperature < MIN_TEMPERATURE:
        sampling = sampling._replace(temperature=0)
    values = [leniency, *(getattr(sampling, name) or 0 for name in _SAMPLING)]
    return struct.unpack(f"{len(values)}i", struct.pack("f" + "".join(_SAMPLING.values()), *values))


class Table:
    """An array of the mirror with the shape [sequence slots, positions], or one like it."""

    def __init__(self, mirror: Mirror, name: str) -> None:
        self._mirror, self.sent = mirror, mirror.sent[name]
        slots, self._stride = self.sent.shape
        self._start = mirror.starts[name]
        self.first_words = range(self._start, self._start + slots * self._stride, self._stride)

    def write(self, seq_slot: int, position: int, values: Ints) -> None:
        first = self.first_words[seq_slot] + position
        self._mirror.write(np.arange(first, first + len(values)), values)

    def scatter(self, seq_slots: Ints, positions: Ints, values: Ints) -> None:
        self._mirror.write(seq_slots * self._stride + positions + self._start, values)


class Columns:
    """Several arrays of the mirror that have one length and are written together."""

    def __init__(self, mirror: Mirror, names: list[str]) -> None:
        self._mirror, index = mirror, np.arange(len(mirror.sent[names[0]]))
        self._words = np.add.outer(index, [mirror.starts[name] for name in names])

    def write(self, index: Ints | list[int], values: Ints) -> None:
        """`values` has a value for each array at the first index, then at the second, and so on."""
        self._mirror.write(self._words.take(index, axis=0).ravel(), values.ravel())


class StackBuffers:
    def __init__(
        self, name: StackName, spec: Stack, mirror: Mirror, kv_slots: int, cache: str
    ) -> None:
        self._spec, self.kv_slots = spec, Table(mirror, f"{name}.kv_slots")
        self._loop_limit = functools.lru_cache(spec.loop_limit)
        self.rows = Columns(mirror, [f"{name}.{field}" for field in (*_ROW_INTS, "log_floor")])
        self._status = Columns(mirror, [f"{name}.status"])
        self._statuses = (mirror.sent if mirror.shared else mirror.tensors)[f"{name}.status"]
        arrays = {key.removeprefix(f"{name}."): tensor for key, tensor in mirror.tensors.items()}
        self.capacity, device = len(arrays["status"]), arrays["status"].device
        raw, settled, mixture = torch.empty(3, self.capacity, spec.width, device=device)
        size = (spec.layers, kv_slots * spec.loops, entry_length(spec, cache))
        self.state = state.StackState(
            rows=state.Rows(
                **{field: arrays[field] for field in (*_ROW_INTS, "log_floor", "loop")},
                log_remaining=torch.zeros(self.capacity, device=device),
                raw=raw,
                settled=settled,
                mixture=mixture,
            ),
            cache=state.Cache(
                entries=_cache_memory(size, getattr(torch, cache), device),
                kv_slots=arrays["kv_slots"],
                loops=torch.zeros(kv_slots, dtype=torch.int32, device=device),
            ),
            trace=_trace(spec, self.capacity, device),
            assignments=arrays["assignments"],
        )

    def row(
        self, sequence: Sequence, seq_slot: int, token: int, position: int, last: int
    ) -> Fields:
        """Give the values to write to `rows` for a token that enters the stack."""
        loops, length = self._loop_limit(sequence.max_steps), len(sequence.source_ids)
        threshold = sequence.threshold
        if position < len(sequence.prompt_ids) and self._spec.exits:
            threshold = 1.0
        floor = _log_floor_bits(threshold)
        return token, position, state.ENTERING, seq_slot, loops, length, last, floor

    def enter(
        self, rows: Ints, firsts: list[int], counts: list[int], tokens: list[int]
    ) -> tuple[Ints, Ints]:
        """Write runs of consecutive tokens to `rows`, and return each row's slot and position.

        `firsts` holds the `row` values of each run's first token, and `counts` the runs' lengths.
        """
        values, offsets = spread(firsts, counts)
        values[:, 0] = as_array(tokens)
        values[:, 1] = positions = values[:, 1] + offsets
        self.rows.write(rows, values)
        return values[:, _ROW_INTS.index("seq_slot")], positions

    def free(self, rows: Ints | list[int]) -> None:
        self._status.write(rows, as_array([state.FREE] * len(rows)))

    def swap_statuses(self, rows: list[int], statuses: Any) -> Any:
        """Set these rows' statuses on the device at once, and return those that they had."""
        index = np.array(rows)
        before, self._statuses[index] = self._statuses[index], statuses
        return before

    def inherit(self, seq_slots: list[int], parents: list[int], positions: list[int]) -> None:
        """Branch a beam by pointing each slot at its parent's earlier keys, without a copy."""
        width, table = max(positions), self.kv_slots.sent
        theirs, before = table[parents, :width], np.arange(width) < np.array(positions)[:, None]
        child, position = np.nonzero(before & (theirs != table[seq_slots, :width]))
        self.kv_slots.scatter(np.array(seq_slots)[child], position, theirs[child, position])


class Buffers:
    """Decoder row i belongs to sequence slot i. Rows from `first_prompt_row` on are for prefill.

    Proposals borrow the rows between the highest slot in use and that one. If the host runs
    ahead, prompts too borrow the rows of the slots that are not in use.
    """

    def __init__(
        self,
        spec: ModelSpec,
        options: EngineOptions,
        policy: Policy,
        device: torch.device,
        dtype: str,
    ) -> None:
        self.pages, self.seq_slots = options.pages(spec, dtype), policy.max_batch
        draft_rows = policy.free_rows if can_verify(spec) else 0
        self.first_prompt_row = self.seq_slots + draft_rows
        rows: dict[StackName, int] = {"decoder": self.first_prompt_row + policy.input_budget}
        kv_slots = {"decoder": self.pages * PAGE_TOKENS}
        if spec.encoder is not None:
            # A source cannot run in pieces. Its entries end with its rows, so row i owns KV slot i.
            rows["encoder"] = max(policy.input_budget, spec.encoder.max_positions)
            kv_slots["encoder"] = rows["encoder"]
        ticks = max(policy.max_ticks, policy.unwatched_ticks)
        self._records = ticks * self.seq_slots + draft_rows + policy.input_budget

        layout = _layout(spec, rows, self.seq_slots, self.first_prompt_row, self._records)
        shared = device.type == "cpu" and not policy.runs_ahead
        self.mirror = mirror = Mirror(layout, device, shared=shared, last_read="top_tokens")
        cache = cache_dtype(spec, dtype)
        self.stacks = {
            name: StackBuffers(name, spec.stacks[name], mirror, kv_slots[name], cache)
            for name in rows
        }
        self.decoder, self.source_entries = self.stacks["decoder"], Table(mirror, "source_entries")
        self.searches = Columns(mirror, list(_SEARCH))
        self.sent_searches: dict[int, tuple[Fields, float, Sampling]] = {}  # by sequence slot
        self.uniforms, self.tokens = Table(mirror, "uniforms"), Table(mirror, "tokens")
        self.bias_tokens, self.biases = Table(mirror, "bias_tokens"), Table(mirror, "biases")
        self._masks = Table(mirror, "masks")
        named = mirror.tensors.__getitem__
        self.state = state.State(
            {name: stack.state for name, stack in self.stacks.items()},
            state.Searches(**{field: named(field) for field in (*_SEARCH, *_SEARCH_TABLES)}),
            state.SampledTokens(named("count"), named("records"), named("top_tokens")),
            named("source_entries"),
        )

    def write_mask(self, row: int, mask: Ints) -> None:
        """A draft's vocabulary may be padded to another size than the one that the mask is for."""
        mask = mask[: self._masks.sent.shape[1]]
        if self.mirror.shared:  # A queued write would take an index for each of its many words.
            self._masks.sent[row, : len(mask)] = mask
        else:
            self._masks.write(row, 0, mask)

    def begin_iteration(self) -> None:
        """Send what the host has written, and empty the list of sampled tokens."""
        self.mirror.send()
        if self.mirror.shared:
            self.mirror.sent["count"][0] = 0  # This is quicker than torch.
        else:
            self.state.sampled.count.zero_()

    def has_sampled(self) -> bool:
        """Say whether this iteration has made a token yet. On a GPU, this waits for the device."""
        return bool(
            self.mirror.sent["count"][0] if self.mirror.shared else self.state.sampled.count
        )

    def read_back(self, records: int, candidates: int) -> Callable[[], Views]:
        """Start to read the statuses, loops, assignments and first `records` sampled tokens."""
        if self.mirror.shared:
            return lambda: self.mirror.sent
        if candidates or records > self._records // 2:
            end = self.mirror.starts["top_tokens"] + candidates * 2 * self._records
        else:  # Round up to a power of two, since the mirror keeps a view for each length.
            end = self.mirror.starts["records"] + (state.RECORD_FIELDS << records.bit_length())
        return self.mirror.read_back(end)


def _cache_memory(size: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if device.type != "cpu":
        return torch.empty(size, dtype=dtype, device=device)
    # Unlike torch, numpy asks for huge pages, which spare attention a TLB miss for every few keys.
    count = math.prod(size) * dtype.itemsize
    memory = np.empty(count + _CACHE_LINE_BYTES, np.uint8)
    aligned = memory[-memory.ctypes.data % _CACHE_LINE_BYTES :][:count]
    return torch.from_numpy(aligned).view(dtype).view(size)


def _trace(spec: Stack, rows: int, device: torch.device) -> state.Trace:
    top_k = max((routing.top_k for routing in spec.block.routers.values()), default=1)
    routers = spec.layers * len(spec.block.sublayers) if spec.block.routers else 1
    return state.Trace(
        on=torch.zeros(1, dtype=torch.int32, device=device),
        halts=torch.empty(rows, spec.stops, device=device),
        experts=torch.empty(rows, spec.loops, routers, top_k, dtype=torch.int32, device=device),
    )


@functools.lru_cache(maxsize=256)
def _log_floor_bits(threshold: float) -> int:
    return int(np.float32(math.log1p(-threshold) if threshold < 1 else -math.inf).view(np.int32))


def _layout(
    spec: ModelSpec, rows: dict[StackName, int], seq_slots: int, masks: int, records: int
) -> Layout:
    ints, floats = torch.int32, torch.float32
    read: Layout = {}
    sent: Layout = {}
    for name, stack in spec.stacks.items():
        experts = max((routing.experts for routing in stack.block.routers.values()), default=1)
        read[f"{name}.assignments"] = torch.int64, (len(stack.block.sublayers), experts)
        read[f"{name}.status"] = read[f"{name}.loop"] = ints, (rows[name],)
        sent |= {f"{name}.{field}": (ints, (rows[name],)) for field in _ROW_INTS}
        sent[f"{name}.log_floor"] = floats, (rows[name],)
        sent[f"{name}.kv_slots"] = ints, (seq_slots, stack.max_positions)
    read["count"] = ints, (1,)
    read["records"] = ints, (records, state.RECORD_FIELDS)
    read["top_tokens"] = ints, (state.MAX_CANDIDATES, 2, records)
    for field, code in _SEARCH.items():
        sent[field] = floats if code == "f" else ints, (seq_slots,)
    sent["uniforms"] = floats, (seq_slots, spec.decoder.max_positions)
    sent["tokens"] = ints, (seq_slots, spec.decoder.max_positions)
    sent["bias_tokens"] = ints, (seq_slots, MAX_BIASES)
    sent["biases"] = floats, (seq_slots, MAX_BIASES)
    sent["masks"] = ints, (masks, math.ceil(spec.decoder.vocab_size / state.MASK_BITS))
    sent["source_entries"] = ints, (seq_slots, spec.encoder.max_positions if spec.encoder else 1)
    return read | sent
