"""The Triton backend's tiles and splits, at sizes that the other tests are too small to reach.

Like tests/gpu, this needs only torch, triton, numpy and pytest. A GPU runs it in every dtype, and
with heads as wide as a real model's.
"""

import dataclasses
import random

import pytest
import torch

from sut_kernels.spec import TopK
from sut_kernels.state import ENTERING, NEVER_EMITS, STOPPED, Rows
from sut_kernels.triton_backend import TritonBackend, tiles
from sut_kernels.triton_backend.product import Matrices
from sut_kernels.triton_backend.query_tiles import MAX_SPLITS, QueryTiles, Splits
from sut_kernels.triton_backend.selection import Selection
from sut_runtime.engine.messages import Beam, Forced, Sequence
from tests.models import (
    assert_matches_reference,
    layered_spec,
    make_engine,
    ordinary_ids,
    random_reference,
    rotary_spec,
    simplified_spec,
    small_spec,
)

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
TOLERANCES = {"float32": 1e-4, "float16": 0.01, "bfloat16": 0.08}
DTYPES = list(TOLERANCES) if ON_GPU else ["float32"]
LONG = 2048
# A row is (sequence slot, position), or None if it has halted.
DECODING = [(0, 520), (1, 130), None, (2, 254)]
DRAFT = [(2, 255), (2, 256), (2, 257)]  # Some of its rows see no key of the last split.
PROMPTS = [*((3, at) for at in range(9)), None, *((4, at) for at in range(381, 411))]


def changed(spec, part, **fields):
    block = spec.decoder.block
    block = dataclasses.replace(
        block, **{part: dataclasses.replace(getattr(block, part), **fields)}
    )
    return dataclasses.replace(spec, decoder=dataclasses.replace(spec.decoder, block=block))


def lengthened(spec):
    return dataclasses.replace(spec, decoder=dataclasses.replace(spec.decoder, max_positions=LONG))


def enter(engine, rows, first=0):
    fields = engine.buffers.state.stacks["decoder"].rows
    fields.max_loops.fill_(engine.spec.decoder.loops)
    fields.last_position.fill_(NEVER_EMITS)
    fields.log_floor.fill_(-torch.inf)
    for row, place in enumerate(rows, first):
        fields.status[row], fields.token[row] = ENTERING if place else STOPPED, 8 + row % 41
        fields.seq_slot[row], fields.position[row] = place or (0, 0)


def engine_with_contexts(reference, backend, dtype, rows, **options):
    """The rows' earlier tokens have random entries in scattered slots, and all others have NaN."""
    options |= {"max_batch": 5, "device": DEVICE if backend == "triton" else "cpu"}
    engine = make_engine(reference, "torch", dtype, cache_tokens=3000, **options)
    if backend == "triton":  # An engine's own would compile a whole ladder on a GPU.
        read = reference.state_dict().__getitem__
        engine.backend = TritonBackend(reference.spec, read, engine.buffers.state)
    cache, loops = engine.buffers.state.stacks["decoder"].cache, reference.spec.decoder.loops
    torch.manual_seed(0)
    table = torch.randperm(3000).view(5, 600)
    table[1, :100] = table[0, :100]  # a shared prefix
    cache.kv_slots[:, :600] = table
    cache.loops.copy_(torch.randint(loops, cache.loops.shape))
    by_slot = cache.entries.unflatten(1, (-1, loops))
    for seq_slot, start in dict(filter(None, reversed(rows))).items():
        earlier = table[seq_slot, :start]
        by_slot[:, earlier] = torch.randn(by_slot[:, earlier].shape).to(by_slot)
    return engine


def assert_ticks_match_torch(spec, dtype, arrivals, bound):
    """Each tick brings one of the `arrivals`, a list of rows. Returns the Triton engine."""
    reference, rows = random_reference(spec), [row for rows in arrivals for row in rows]
    results = []
    for backend in ("torch", "triton"):
        engine = engine_with_contexts(reference, backend, dtype, rows, input_budget=bound)
        for tick, entering in enumerate(arrivals):
            enter(engine, entering, sum(map(len, arrivals[:tick])))
            engine.backend.tick("decoder", bound)
        state = engine.buffers.state.stacks["decoder"]
        results.append([x.float().cpu() for x in (state.rows.raw[:bound], state.cache.entries)])
    for expected, found in zip(*results, strict=True):
        error = TOLERANCES[dtype] * expected.nan_to_num().abs().max()
        torch.testing.assert_close(found, expected, atol=error, rtol=0, equal_nan=True)
    return engine


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("rows", "bound", "head_width", "head_norm"),
    [
        (DECODING, 4, 64 if ON_GPU else 6, False),
        (DECODING + DRAFT + PROMPTS, 47, 128 if ON_GPU else 40, True),
        (DECODING + DRAFT + PROMPTS, 1400, 64 if ON_GPU else 12, False),
    ],
    ids=["small tiles", "middling tiles", "large tiles"],
)
def test_long_contexts_drafts_and_prompts_in_one_tick(dtype, rows, bound, head_width, head_norm):
    spec = rotary_spec(max_positions=LONG, head_width=head_width, layers=1)
    spec = changed(spec, "self_attention", head_norm=head_norm, heads=6 if ON_GPU else 3)
    spec = changed(spec, "feed_forward", width=600)  # so that its last product is split
    engine = assert_ticks_match_torch(spec, dtype, [rows], bound)
    splits = engine.backend.stacks["decoder"].attenders["self_attention"].splits
    assert splits.joined.count.item() >= 3


@pytest.mark.parametrize("dtype", DTYPES)
def test_gated_experts_take_a_prompt_beside_decoding_rows(dtype):
    """Every expert is chosen, so that rounding cannot change the choice."""
    spec = rotary_spec(layers=1, routing=TopK(experts=2, top_k=2, router_width=0))
    assert_ticks_match_torch(lengthened(spec), dtype, [[(1, 9), *PROMPTS[:10]]], 40)


@pytest.mark.parametrize(
    ("spec", "dtype"),
    [
        *((lengthened(simplified_spec(layers=1)), dtype) for dtype in DTYPES),
        *((rotary_spec(exits=True, max_positions=LONG, layers=1), dtype) for dtype in DTYPES),
        (small_spec(translator=False, max_positions=LONG, heads=1), "float32"),  # It has routers.
    ],
)
def test_a_prompt_whose_rows_are_in_different_loops(spec, dtype):
    earlier, later = ([(3, at) for at in range(*span)] for span in ((120, 131), (131, 136)))
    assert_ticks_match_torch(spec, dtype, [[(1, 130), None, *earlier], later], 18)


def test_sources_scored_outputs_and_a_beam_match_the_reference():
    """The long source's keys are split, for its own last rows and for the beam's."""
    spec, rng = layered_spec(), random.Random(0)
    encoder = dataclasses.replace(spec.encoder, layers=1, max_positions=LONG)
    decoder = dataclasses.replace(spec.decoder, layers=1)
    spec = dataclasses.replace(spec, encoder=encoder, decoder=decoder)
    long, short, scored = (ordinary_ids(spec, decoder, rng, n) for n in (131, 5, 35))
    sequences = [
        Sequence(id=0, source_ids=long, search=Beam(3), max_tokens=2, min_tokens=3),
        Sequence(id=1, source_ids=short, search=Forced(scored), max_tokens=len(scored)),
    ]
    reference = random_reference(spec)
    engine = make_engine(reference, "triton", max_batch=4, input_budget=140)
    for sequence, update in zip(sequences, engine.run(sequences), strict=True):
        assert_matches_reference(reference, sequence, update)


def plan(rows, tile_rows, *, causal=True, wanted=8):
    """Sequence slots 3 and 4 have one source, as a beam's do."""
    reference = random_reference(rotary_spec(layers=1))
    engine = make_engine(reference, "torch", device=DEVICE, input_budget=len(rows))
    enter(engine, rows)
    fields = engine.buffers.state.stacks["decoder"].rows
    fields.loop.zero_()
    live = Selection.empty(len(rows), DEVICE)
    listed = [number for number, row in enumerate(rows) if row]
    live.rows[: len(listed)] = torch.tensor(listed)
    live.count.fill_(len(listed))
    table = torch.tensor([[0], [1], [2], [3], [3]], dtype=torch.int32, device=DEVICE)
    found = QueryTiles(fields, table, causal=causal, by_loop=True)
    found.find(live, tile_rows)
    splits = Splits(fields, wanted, causal=True)
    splits.choose(live, found, queries=1)
    count = found.count.item()
    return found.firsts[: count + 1].tolist(), splits.by_tile[:count, 0].tolist(), splits


def test_rows_that_read_the_same_keys_share_a_tile():
    rows = [(0, 9), (1, 9), (2, 0), None, *((2, at) for at in range(2, 6)), (2, 1), (3, 7), (4, 7)]
    assert plan(rows, 4)[0] == [0, 1, 2, 4, 7, 8, 9, 10]
    assert plan(rows, 16, causal=False)[0] == [0, 1, 2, 8, 10]


def tile_sizes(spec, sequence, **options):
    """Runs `sequence` on the quick `torch` backend, and gives each tick's tiles by stack."""
    engine = make_engine(random_reference(spec), "torch", separate=True, **options)
    tick, sizes = engine.backend.tick, {name: [] for name in spec.stacks}

    def find_tiles_and_tick(name, bound):
        state = engine.buffers.state.stacks[name]
        rows = Rows(**{key: field.to(DEVICE) for key, field in vars(state.rows).items()})
        listed = (rows.status[:bound] == ENTERING).nonzero()[:, 0].int()
        table = state.cache.kv_slots.to(DEVICE)
        found = QueryTiles(rows, table, causal=name == "decoder", by_loop=False)
        found.find(Selection(listed, listed.new_full((1,), len(listed))), 64)
        sizes[name].append(found.firsts[: found.count.item() + 1].diff().tolist())
        tick(name, bound)

    engine.backend.tick = find_tiles_and_tick
    engine.run([sequence])
    return sizes


def test_the_engine_gives_a_source_a_prompt_and_a_draft_one_tile_each():
    sequence = Sequence(id=0, source_ids=[5] * 9, max_tokens=1)
    assert tile_sizes(layered_spec(), sequence)["encoder"] == [[9]]
    sequence = Sequence(id=0, prompt_ids=[*range(8, 28)], max_tokens=8, min_tokens=9, drafts=True)
    sequence, spec = dataclasses.replace(sequence, threshold=0), rotary_spec()
    prompt, *later = tile_sizes(spec, sequence, draft=random_reference(spec))["decoder"]
    assert max(prompt) == 20
    assert max(map(len, later)) == 1 < max(map(sum, later))


def test_a_prompt_leaves_the_splits_of_decoding_rows_as_they_are():
    decoding, prompt = [(0, 6000), (1, 2000), (2, 100)], [(3, 7000 + at) for at in range(600)]
    assert plan(decoding, 16)[1] == plan(decoding + prompt, 16)[1][:3] == [6, 2, 1]


@pytest.mark.parametrize("seed", range(3))
def test_the_splits_fit_their_scratch(seed):
    rng, rows = random.Random(seed), []
    for seq_slot in range(rng.choice([2, 7, 12])):
        start = rng.choice([129, 257, 131071])
        rows += [(seq_slot % 2, start + at) for at in range(rng.choice([1, 4]))]
    firsts, counts, splits = plan(rows, 4, wanted=100 if seed else 5)
    sizes = torch.tensor(firsts).diff().tolist()
    partials = sum(size * count for size, count in zip(sizes, counts, strict=True) if count > 1)
    assert 0 < partials <= splits.most_partials(4)
    assert max(counts) <= MAX_SPLITS
    assert splits.work.count.item() == sum(counts) <= len(counts) + 2 * splits.wanted


def random_product(dtype, rows, inputs, outputs, **fields):
    """Every second row is live."""
    torch.manual_seed(0)
    x, weight = torch.randn(rows, inputs), torch.randn(1, outputs, inputs) * inputs**-0.5
    x, weight = (tensor.to(DEVICE, getattr(torch, dtype)) for tensor in (x, weight))
    bias = torch.randn(1, outputs, device=DEVICE)
    listed = torch.arange(0, rows, 2, dtype=torch.int32, device=DEVICE)
    live = Selection(listed, listed.new_full((1,), len(listed)), rows)
    expected = x.float() @ weight[0].float().T + bias
    expected[1::2] = torch.nan
    return Matrices(weight, bias, **fields), x, live, expected


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tile", tiles.TILES, ids=lambda tile: f"{tile.items}x{tile.outputs}")
def test_gate_and_up_come_from_one_product_in_every_tile(monkeypatch, dtype, tile):
    monkeypatch.setattr(tiles, "choose_tile", lambda *_: tile)
    sizes = (2 * tile.items + 1, *((512, 2 * 208) if ON_GPU else (70, 2 * 67)))
    matrices, x, live, plain = random_product(dtype, *sizes, activation="swish", gated=True)
    gate, up = plain.chunk(2, dim=1)
    out = x.new_full(gate.shape, torch.nan)
    matrices.expand(x, live, out)
    expected, error = torch.nn.functional.silu(gate) * up, TOLERANCES[dtype]
    torch.testing.assert_close(out.float(), expected, atol=error, rtol=error, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rows", "inputs"), [(1, 2048), (5, 1030), (129, 577)])
def test_the_parts_of_a_split_product_add_up_to_the_whole(dtype, rows, inputs):
    matrices, x, live, expected = random_product(dtype, rows, inputs, 40)
    scratch = torch.full((tiles.SPLIT_ITEMS, 40), torch.nan, device=DEVICE)
    parts = matrices.contract(x, live, scratch)
    assert parts.shape[1] > 1
    torch.testing.assert_close(parts[:rows].sum(1), expected, atol=1e-4, rtol=0, equal_nan=True)
    assert parts[rows:].isnan().all()
