"""Chooses and records rows' next tokens. A program takes one row."""

import torch
import triton
import triton.language as tl

from sut_kernels import state as status
from sut_kernels.spec import ModelSpec
from sut_kernels.state import State
from sut_kernels.triton_backend.sampling import (
    add_biases,
    apply_mask,
    bias_of,
    draw,
    lane_keys,
    penalise,
    take_best,
    total_weight,
    truncate,
    unpack,
    unpenalised,
)
from sut_kernels.triton_backend.selection import Selection, padded

_ENTERING = tl.constexpr(status.ENTERING)
_STOPPED = tl.constexpr(status.STOPPED)
_RECORD_FIELDS = tl.constexpr(status.RECORD_FIELDS)
_MIN_CAPACITY = 64  # so that a small batch does not make scoring take many launches
_MAX_BLOCK, _LOGITS_PER_WARP = 2048, 256


class Emitter:
    """Holds logits for one row per sequence slot. More rows, as in scoring, go in chunks."""

    def __init__(self, spec: ModelSpec, state: State) -> None:
        self._state, self._special = state, spec.special_tokens
        self._vocab_size, tokens = spec.decoder.vocab_size, state.searches.tokens
        self.capacity = max(len(tokens), _MIN_CAPACITY)
        stride = triton.cdiv(self._vocab_size, 16) * 16
        self.logits = torch.empty(self.capacity, stride, device=tokens.device)
        rows = len(state.stacks["decoder"].rows.status)
        self.logit_rows = (
            torch.arange(rows, dtype=torch.int32, device=tokens.device) % self.capacity
        )
        self._ends = torch.tensor(self._special.ends, dtype=torch.int32, device=tokens.device)
        self._originals = torch.empty(self.capacity, tokens.shape[1], device=tokens.device)

    def emit(self, emitting: Selection) -> None:
        rows = self._state.stacks["decoder"].rows
        s, sampled = self._state.searches, self._state.sampled
        block = min(_MAX_BLOCK, padded(self._vocab_size))
        _emit_kernel[(emitting.bound,)](
            *(self.logits, self._originals, self._ends),
            *(emitting.rows, emitting.count),
            (rows.status, rows.token, rows.position, rows.seq_slot, rows.loop, rows.last_position),
            (s.prompt_length, s.min_position, s.forced, s.candidates, s.top_k),
            (s.temperature, s.top_p, s.repetition_penalty, s.presence_penalty, s.frequency_penalty),
            *(s.leniency, s.uniforms, s.tokens),
            (s.masked, s.masks, s.bias_count, s.bias_tokens, s.biases),
            *(sampled.count, sampled.records, sampled.candidates),
            VOCAB=self._vocab_size,
            STRIDE=self.logits.shape[1],
            CAPACITY=self.capacity,
            PAD=-1 if self._special.pad is None else self._special.pad,
            ENDS=len(self._ends),
            POSITIONS=s.tokens.shape[1],
            BIASES=s.biases.shape[1],
            MASK_WORDS=s.masks.shape[1],
            RECORDS=len(sampled.records),
            BLOCK=block,
            ROUNDS=padded(triton.cdiv(self._vocab_size, block)),
            num_warps=max(1, block // _LOGITS_PER_WARP),
            maxnreg=255,  # or ptxas spills, to fit two programs on a multiprocessor
        )


@triton.jit
def _is_end(token: tl.tensor, end_tokens: tl.tensor, ENDS: tl.constexpr) -> tl.tensor:
    found = token == tl.load(end_tokens)
    for end in tl.static_range(1, ENDS):
        found |= token == tl.load(end_tokens + end)
    return found


@triton.jit
def _emit_kernel(
    all_logits: tl.tensor,  # [CAPACITY, STRIDE] float32
    all_originals: tl.tensor,  # [CAPACITY, POSITIONS] scratch
    end_tokens: tl.tensor,  # [ENDS]
    selected: tl.tensor,
    selected_count: tl.tensor,
    row_fields: tl.tuple,  # each [rows]
    search_ints: tl.tuple,  # each [seq_slots], as in the next
    search_floats: tl.tuple,
    leniencies: tl.tensor,  # [seq_slots]
    uniforms: tl.tensor,  # [seq_slots, POSITIONS], as is the next
    all_tokens: tl.tensor,
    steering: tl.tuple,  # the fields of `Searches` for masks and biases
    record_count: tl.tensor,  # this and the next two are the fields of `SampledTokens`
    records: tl.tensor,
    candidates: tl.tensor,
    VOCAB: tl.constexpr,
    STRIDE: tl.constexpr,
    CAPACITY: tl.constexpr,
    PAD: tl.constexpr,  # -1 if there is none
    ENDS: tl.constexpr,
    POSITIONS: tl.constexpr,
    BIASES: tl.constexpr,
    MASK_WORDS: tl.constexpr,
    RECORDS: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    if tl.program_id(0) >= tl.load(selected_count):
        return
    status, token, position, seq_slot, loop, last_position = row_fields
    row = tl.load(selected + tl.program_id(0))
    logits = all_logits + (row % CAPACITY).to(tl.int64) * STRIDE
    originals = all_originals + (row % CAPACITY) * POSITIONS
    slot, place = tl.load(seq_slot + row), tl.load(position + row)
    loops, is_last = tl.load(loop + row), place >= tl.load(last_position + row)
    prompt_length, min_position, forced, wanted, top_k = [tl.load(x + slot) for x in search_ints]
    temperature, top_p, repetition, presence, frequency = [tl.load(x + slot) for x in search_floats]
    tokens, leniency = all_tokens + slot * POSITIONS, tl.load(leniencies + slot)
    masked, masks, bias_counts, all_bias_tokens, all_biases = steering
    is_masked, bias_count = tl.load(masked + slot) == 1, tl.load(bias_counts + slot)
    bias_tokens, biases = all_bias_tokens + slot * BIASES, all_biases + slot * BIASES
    record = tl.atomic_add(record_count, 1, sem="relaxed")

    keys = lane_keys(logits, VOCAB, BLOCK)
    peak, chosen = unpack(tl.max(keys, 0))
    log_total = tl.log(total_weight(logits, peak, 1.0, VOCAB, BLOCK))
    logit = peak
    if log_total != log_total:  # the row ends here, and its log-probability tells the caller why
        chosen = tl.load(end_tokens)
    else:
        out = candidates + record
        while wanted > 0:
            best, keys = take_best(logits, keys, VOCAB, BLOCK, ROUNDS)
            value, candidate = unpack(best)
            tl.store(out, candidate)
            tl.store(out + RECORDS, (value - peak - log_total).to(tl.int32, bitcast=True))
            out += 2 * RECORDS
            wanted -= 1

        penalised = (repetition != 1.0) | (presence != 0.0) | (frequency != 0.0)
        too_early = place < min_position
        banned = (chosen == PAD) | (too_early & _is_end(chosen, end_tokens, ENDS))
        reranked = penalised | banned | is_masked | (bias_count > 0)
        if forced == 1:
            chosen = tl.load(tokens + place)
            logit = tl.load(logits + chosen)
        elif reranked | (temperature > 0.0) | (leniency > 0.0):
            if penalised:
                penalise(
                    logits, tokens, originals, place, prompt_length, peak + log_total,
                    repetition, presence, frequency, BLOCK,
                )  # fmt: skip
            if bias_count > 0:
                add_biases(logits, bias_tokens, biases, bias_count, BLOCK)
            if is_masked:
                apply_mask(logits, masks + row * MASK_WORDS, VOCAB, BLOCK)
            tl.debug_barrier()
            if PAD >= 0:
                tl.store(logits + PAD, float("-inf"))
            for end in tl.static_range(ENDS):
                tl.store(logits + tl.load(end_tokens + end), float("-inf"), mask=too_early)
            tl.debug_barrier()
            if reranked:
                logit, chosen = unpack(tl.max(lane_keys(logits, VOCAB, BLOCK), 0))
            proposal = tl.load(tokens + place, mask=leniency > 0.0, other=0)
            proposal_logit = tl.load(logits + proposal)
            tl.debug_barrier()  # every thread must have read it before `truncate` bans it
            if (leniency > 0.0) & (proposal_logit >= logit - leniency):
                logit, chosen = proposal_logit, proposal
            elif temperature > 0.0:
                coldness = 1.0 / temperature
                if top_k > 0:
                    truncate(logits, logit, 0.0, top_k.to(tl.float32), VOCAB, BLOCK)
                if top_p < 1.0:
                    goal = top_p * total_weight(logits, logit, coldness, VOCAB, BLOCK)
                    truncate(logits, logit, coldness, goal, VOCAB, BLOCK)
                uniform = tl.load(uniforms + slot * POSITIONS + place)
                chosen = draw(logits, logit, coldness, uniform, VOCAB, BLOCK)
                logit = tl.load(logits + chosen)
            if bias_count > 0:
                logit -= bias_of(chosen, bias_tokens, biases, bias_count, BLOCK)
            if penalised:
                logit = unpenalised(logit, chosen, tokens, originals, place, BLOCK)

    ends = _is_end(chosen, end_tokens, ENDS) | is_last
    tl.debug_barrier()  # every thread must have read `position` before one writes it
    fields = records + record * _RECORD_FIELDS
    tl.store(fields, slot)
    tl.store(fields + 1, place)
    tl.store(fields + 2, chosen)
    tl.store(fields + 3, loops)
    tl.store(fields + 4, (logit - peak - log_total).to(tl.int32, bitcast=True))
    tl.store(tokens + place, chosen)
    tl.store(token + row, chosen)
    tl.store(status + row, tl.where(ends, _STOPPED, _ENTERING))
    tl.store(position + row, tl.where(ends, place, place + 1))
