"""`emit` in plain PyTorch, which chooses each row's next token from its log-probabilities."""

import math

import torch
from torch import Tensor

from sut_kernels.spec import SpecialTokens
from sut_kernels.state import ENTERING, MASK_BITS, STOPPED, Searches, State


def emit(state: State, index: Tensor, log_probs: Tensor, special: SpecialTokens) -> None:
    """`index` lists decoder rows, and `log_probs` is [len(index), vocab_size]."""
    rows, searches, sampled = state.stacks["decoder"].rows, state.searches, state.sampled
    slots, position = rows.seq_slot[index], rows.position[index]
    scores = _penalised(searches, slots, position, log_probs)
    if most := int((counts := searches.bias_count[slots]).max()):
        in_use = torch.arange(most, device=slots.device) < counts[:, None]
        biased = searches.bias_tokens[slots, :most].long() * in_use
        scores.scatter_add_(1, biased, searches.biases[slots, :most] * in_use)
    if (masked := searches.masked[slots] == 1).any():
        ids = torch.arange(scores.shape[1], device=slots.device)
        bits = searches.masks[index[masked]][:, ids // MASK_BITS] >> ids % MASK_BITS
        scores[masked] = scores[masked].masked_fill(bits & 1 == 0, -math.inf)
    if special.pad is not None:
        scores[:, special.pad] = -math.inf
    for end in special.ends:
        scores[position < searches.min_position[slots], end] = -math.inf
    tokens = scores.argmax(dim=1)
    if (hot := searches.temperature[slots] > 0).any():
        tokens[hot] = _sample(searches, slots[hot], position[hot], scores[hot])
    given, is_taken = searches.tokens[slots, position], searches.forced[slots] == 1
    if (leniency := searches.leniency[slots]).any():
        given_scores = scores.gather(1, given.long()[:, None])[:, 0]
        is_taken |= (leniency > 0) & (given_scores >= scores.amax(dim=1) - leniency)
    tokens = torch.where(is_taken, given, tokens)

    records = slice(first := int(sampled.count), first + len(index))
    sampled.count.add_(len(index))
    chosen = log_probs.gather(1, tokens[:, None])[:, 0].view(torch.int32)
    fields = [slots, position, tokens.int(), rows.loop[index], chosen]
    sampled.records[records] = torch.stack(fields, dim=1)
    if wanted := int(searches.candidates[slots].max()):
        values, ids = log_probs.topk(wanted, dim=1)
        sampled.candidates[:wanted, 0, records] = ids.T
        sampled.candidates[:wanted, 1, records] = values.view(torch.int32).T

    searches.tokens[slots, position] = rows.token[index] = tokens.int()
    ends = torch.isin(tokens, tokens.new_tensor(special.ends))
    ends |= position >= rows.last_position[index]
    rows.status[index] = torch.where(ends, STOPPED, ENTERING).int()
    rows.position[index] = position + ~ends


def _penalised(searches: Searches, slots: Tensor, position: Tensor, log_probs: Tensor) -> Tensor:
    repetition = searches.repetition_penalty[slots, None]
    presence = searches.presence_penalty[slots, None]
    frequency = searches.frequency_penalty[slots, None]
    if not ((repetition != 1) | (presence != 0) | (frequency != 0)).any():
        return log_probs.clone()
    places = torch.arange(searches.tokens.shape[1], device=slots.device)
    earlier = places < position[:, None]
    tokens = searches.tokens[slots].long() * earlier

    def count(counted: Tensor) -> Tensor:
        return torch.zeros_like(log_probs).scatter_add_(1, tokens, counted.float())

    outputs = count(earlier & (places >= searches.prompt_length[slots, None]))
    # A log-probability is never positive, so a penalty over 1 always lowers it.
    scores = torch.where(count(earlier) > 0, log_probs * repetition, log_probs)
    return scores - (outputs > 0) * (presence + frequency * outputs)


def _sample(searches: Searches, slots: Tensor, position: Tensor, scores: Tensor) -> Tensor:
    top_k, top_p = searches.top_k[slots, None], searches.top_p[slots, None]
    tempered = (scores - scores.amax(dim=1, keepdim=True)) / searches.temperature[slots, None]
    weights = tempered.exp().double()
    if ((top_k > 0) | (top_p < 1)).any():
        order = scores.argsort(dim=1, descending=True, stable=True)
        ranks = torch.arange(scores.shape[1], device=slots.device)
        ranked = weights.gather(1, order) * ((ranks < top_k) | (top_k == 0))
        running = ranked.cumsum(dim=1)
        last_rank = (running < top_p * running[:, -1:]).sum(dim=1, keepdim=True)
        weights.scatter_(1, order, ranked * (ranks <= last_rank))
    running = weights.cumsum(dim=1)
    goal = searches.uniforms[slots, position, None] * running[:, -1:]
    return (running > goal).byte().argmax(dim=1)
