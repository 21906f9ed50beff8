#include "vocabulary.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace sut {
namespace {

constexpr int kLogitCost = 30;  // the work on one logit, weighed in MACs
constexpr int kMaskBits = 32;

int32_t bits_of(float x) {
  int32_t bits;
  std::memcpy(&bits, &x, sizeof bits);
  return bits;
}

// Bans each token whose bit is not set. In most masks, most words are all ones or all zeros.
void apply_mask(const int32_t* mask, int size, float* logits) {
  for (int first = 0; first < size; first += kMaskBits) {
    const uint32_t word = mask[first / kMaskBits];
    const int count = std::min(kMaskBits, size - first);
    if (word == 0) {
      std::fill_n(logits + first, count, -INFINITY);
      continue;
    }
    for (uint32_t banned = ~word; banned; banned &= banned - 1)
      if (const int bit = __builtin_ctz(banned); bit < count) logits[first + bit] = -INFINITY;
  }
}

}  // namespace

Vocabulary::Vocabulary(Matrices embedding, Stack& decoder, const Searches& searches,
                       const SampledTokens& sampled, SpecialTokens special, Compute& compute)
    : embedding_(std::move(embedding)),
      decoder_(decoder),
      searches_(searches),
      sampled_(sampled),
      special_(std::move(special)),
      compute_(compute),
      logits_(kProductRows, size()),
      scratch_(compute.pool.threads(), Scratch{Sampler(compute.ops, size()), {}, {}}) {}

void Vocabulary::emit(int bound) {
  emitting_.clear();
  for (int row = 0; row < bound; ++row)
    if (decoder_.state().status[row] == kEmitting) emitting_.push_back(row);
  const int total = int(emitting_.size());
  if (*sampled_.count + total > sampled_.records.rows)
    throw std::out_of_range("more tokens than there is room to record");
  float* targets[kProductRows];
  for (int i = 0; i < kProductRows; ++i) targets[i] = logits_[i];
  for (int first = 0, chunks = divide_up(total, kProductRows); chunks > 0; --chunks) {
    const int count = (total - first) / chunks;
    decoder_.project_outputs(&emitting_[first], count, embedding_, targets);
    compute_.rows(count, int64_t(kLogitCost) * size(), [&](int i, int thread) {
      emit_row(emitting_[first + i], *sampled_.count + i, logits_[i], scratch_[thread]);
    });
    first += count, *sampled_.count += count;
  }
}

void Vocabulary::emit_row(int row, int record, float* logits, Scratch& scratch) {
  const StackState& state = decoder_.state();
  const int slot = state.seq_slot[row], position = state.position[row];
  const int likeliest = compute_.ops.arg_max(logits, size());
  const float peak = logits[likeliest];
  const Normaliser normaliser{peak,
                              std::log(compute_.ops.sum_exp(logits, size(), peak, 1, nullptr))};

  // A row that is not finite ends here, and its log-probability tells the caller why.
  Candidate chosen{NAN, special_.ends[0]};
  if (std::isfinite(normaliser.log_total)) {
    if (const int wanted = searches_.candidates[slot]) {
      int32_t* out = sampled_.candidates + record;
      for (const auto [logit, id] : scratch.sampler.likeliest(logits, wanted)) {
        out[0] = id;
        out[sampled_.records.rows] = bits_of(normaliser.log_prob(logit));
        out += 2 * sampled_.records.rows;
      }
    }
    chosen = choose(row, logits, likeliest, normaliser, scratch);
  }

  const int32_t fields[] = {slot, position, chosen.id, state.loop[row],
                            bits_of(normaliser.log_prob(chosen.score))};
  std::copy(std::begin(fields), std::end(fields), sampled_.records[record]);
  searches_.tokens[slot][position] = state.token[row] = chosen.id;
  const bool ends = std::count(special_.ends.begin(), special_.ends.end(), chosen.id) ||
                    position >= state.last_position[row];
  state.status[row] = ends ? kStopped : kEntering;
  state.position[row] += !ends;
}

// The token, with the logit that the model gave it.
Candidate Vocabulary::choose(int row, float* logits, int likeliest, Normaliser normaliser,
                             Scratch& scratch) {
  const Searches& s = searches_;
  const int slot = decoder_.state().seq_slot[row], position = decoder_.state().position[row];
  if (s.forced[slot]) return {logits[s.tokens[slot][position]], s.tokens[slot][position]};

  const bool penalised =
      s.repetition_penalty[slot] != 1 || s.presence_penalty[slot] || s.frequency_penalty[slot];
  scratch.originals.clear();
  if (penalised) penalise(row, logits, normaliser, scratch);
  for (int i = 0; i < s.bias_count[slot]; ++i) {
    const int id = s.bias_tokens[slot][i];
    scratch.originals.push_back({logits[id], id});
    logits[id] += s.biases[slot][i];
  }
  if (s.masked[slot]) apply_mask(s.masks[row], size(), logits);
  if (special_.pad >= 0) logits[special_.pad] = -INFINITY;
  if (position < s.min_position[slot])
    for (const int end : special_.ends) logits[end] = -INFINITY;
  bool still_first = logits[likeliest] == normaliser.peak;
  for (const Candidate& changed : scratch.originals)
    still_first &= logits[changed.id] < normaliser.peak;
  int token = still_first ? likeliest : compute_.ops.arg_max(logits, size());

  const int proposal = s.tokens[slot][position];
  if (s.leniency[slot] > 0 && logits[proposal] >= logits[token] - s.leniency[slot]) {
    token = proposal;
  } else if (const float temperature = s.temperature[slot]; temperature > 0) {
    const float peak = logits[token], uniform = s.uniforms[slot][position];
    // The two round their totals differently, so a seed's sample depends on which is called.
    const bool plain = !penalised && !s.top_k[slot] && s.top_p[slot] == 1 && !s.candidates[slot];
    token = plain ? scratch.sampler.sample(logits, peak, temperature, uniform)
                  : scratch.sampler.sample_truncated(logits, peak, temperature, s.top_k[slot],
                                                     s.top_p[slot], uniform);
  }
  for (const Candidate& original : scratch.originals)
    if (original.id == token) return original;
  return {logits[token], token};
}

void Vocabulary::penalise(int row, float* logits, Normaliser normaliser, Scratch& scratch) {
  const Searches& s = searches_;
  const int slot = decoder_.state().seq_slot[row];
  std::vector<int>& uses = scratch.uses;  // 1 for being seen, and 1 more for each output
  uses.resize(size());
  for (int position = 0; position < decoder_.state().position[row]; ++position) {
    const int id = s.tokens[slot][position];
    if (!uses[id]) scratch.originals.push_back({logits[id], id}), uses[id] = 1;
    uses[id] += position >= s.prompt_length[slot];
  }
  for (const auto [logit, id] : scratch.originals) {
    double change = normaliser.log_prob(logit) * (s.repetition_penalty[slot] - 1.0);
    if (uses[id] > 1)
      change -= s.presence_penalty[slot] + s.frequency_penalty[slot] * (uses[id] - 1.0);
    logits[id] = float(logit + change);
    uses[id] = 0;
  }
}

}  // namespace sut
