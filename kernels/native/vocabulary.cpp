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
template <class T>
void apply_mask(const int32_t* mask, int size, T* logits, T minus_infinity) {
  for (int first = 0; first < size; first += kMaskBits) {
    const uint32_t word = mask[first / kMaskBits];
    const int count = std::min(kMaskBits, size - first);
    if (word == 0) {
      std::fill_n(logits + first, count, minus_infinity);
      continue;
    }
    for (uint32_t banned = ~word; banned; banned &= banned - 1)
      if (const int bit = __builtin_ctz(banned); bit < count) logits[first + bit] = minus_infinity;
  }
}

}  // namespace

Vocabulary::Vocabulary(OutputWeights weights, Stack& decoder, const Searches& searches,
                       const SampledTokens& sampled, SpecialTokens special, Compute& compute)
    : w_(std::move(weights)),
      decoder_(decoder),
      searches_(searches),
      sampled_(sampled),
      special_(std::move(special)),
      compute_(compute),
      outputs_(kProductRows, w_.width()),
      logits_(kProductRows, size()),
      output_bytes_(kProductRows, 2 * round_up(w_.width(), 32)),
      scratch_(compute.pool.threads(), Scratch{Sampler(compute.ops, size()), {}, {}, {}}) {}

void Vocabulary::emit(int bound) {
  const StackState& state = decoder_.state();
  int records = *sampled_.count;
  exact_.clear(), previewed_.clear();
  for (int row = 0; row < bound; ++row) {
    if (state.status[row] != kEmitting) continue;
    const bool previewed = w_.preview && searches_.previewed[state.seq_slot[row]];
    (previewed ? previewed_ : exact_).push_back({row, records++});
  }
  if (records > sampled_.records.rows)
    throw std::out_of_range("more tokens than there is room to record");
  emit_rows(exact_, /*previewed=*/false);
  emit_rows(previewed_, /*previewed=*/true);
  *sampled_.count = records;
}

void Vocabulary::emit_rows(const std::vector<Emitter>& emitters, bool previewed) {
  const Ops& ops = compute_.ops;
  const int total = int(emitters.size());
  float* logits[kProductRows];
  for (int i = 0; i < kProductRows; ++i) logits[i] = logits_[i];
  for (int first = 0, chunks = divide_up(total, kProductRows); chunks > 0; --chunks) {
    const int count = (total - first) / chunks;
    compute_.rows(count, kElementCost * w_.width(), [&](int i, int) {
      decoder_.read_output(emitters[first + i].row, outputs_[i]);
      operands_[i] = w_.table ? w_.table->operand(ops, outputs_[i], output_bytes_[i])
                              : w_.matrix.operand(ops, outputs_[i], output_bytes_[i]);
    });
    if (previewed) {
      w_.preview->estimate(operands_, count);
    } else if (w_.table) {
      w_.table->score_all(compute_, operands_, logits, count);
    } else {
      compute_.dense(w_.matrix, operands_, logits, count);
    }
    compute_.rows(count, int64_t(kLogitCost) * size(), [&](int i, int thread) {
      previewed ? emit_from_preview(emitters[first + i], i, thread)
                : emit_exactly(emitters[first + i], logits[i], scratch_[thread]);
    });
    first += count;
  }
}

// A row that is not finite ends here, and its log-probability tells the caller why.
void Vocabulary::emit_exactly(Emitter emitter, float* logits, Scratch& scratch) {
  const int likeliest = compute_.ops.arg_max(logits, size());
  const float peak = logits[likeliest];
  const Normaliser normaliser{peak,
                              std::log(compute_.ops.sum_exp(logits, size(), peak, 1, nullptr))};
  if (!std::isfinite(normaliser.log_total)) return record(emitter, special_.ends[0], NAN);
  if (const int wanted = searches_.candidates[decoder_.state().seq_slot[emitter.row]]) {
    const std::vector<Candidate>& first = scratch.sampler.likeliest(logits, wanted);
    record_likeliest(emitter.record, first.data(), wanted, normaliser);
  }
  const Candidate chosen = choose(emitter.row, logits, likeliest, normaliser, scratch);
  record(emitter, chosen.id, normaliser.log_prob(chosen.score));
}

// The same, for a greedy row with no penalties or biases. `i` is its place in the chunk.
void Vocabulary::emit_from_preview(Emitter emitter, int i, int thread) {
  const int slot = decoder_.state().seq_slot[emitter.row];
  ScoredTokens& scored = w_.preview->score_best(i, operands_[i], thread);
  std::vector<Candidate>& listed = scored.tokens;
  std::vector<float>& values = scratch_[thread].values;
  values.assign(1, scored.log_rest);
  for (const Candidate& token : listed) values.push_back(token.score);
  const float peak = values[compute_.ops.arg_max(values.data(), int(values.size()))];
  const float total = compute_.ops.sum_exp(values.data(), int(values.size()), peak, 1, nullptr);
  const Normaliser normaliser{peak, std::log(total)};
  const int wanted = searches_.candidates[slot];
  if (!std::isfinite(normaliser.log_total) || int(listed.size()) < std::max(wanted, 1))
    return record(emitter, special_.ends[0], NAN);
  std::partial_sort(listed.begin(), listed.begin() + wanted, listed.end());
  record_likeliest(emitter.record, listed.data(), wanted, normaliser);
  if (searches_.masked[slot]) {  // What it allows may be far down, so that has its own shortlist.
    apply_mask(searches_.masks[emitter.row], size(), w_.preview->estimates(i), kHalfMinusInfinity);
    w_.preview->score_best(i, operands_[i], thread);
  }
  const Candidate chosen = choose_listed(emitter.row, listed);
  record(emitter, chosen.id, normaliser.log_prob(chosen.score));
}

Candidate Vocabulary::choose_listed(int row, const std::vector<Candidate>& listed) const {
  const Searches& s = searches_;
  const int slot = decoder_.state().seq_slot[row], position = decoder_.state().position[row];
  Candidate best{-INFINITY, special_.ends[0]}, proposal = best;
  for (const Candidate& token : listed) {
    if (token.id == special_.pad || (position < s.min_position[slot] && is_end(token.id))) continue;
    best = std::min(best, token);
    if (token.id == s.tokens[slot][position]) proposal = token;
  }
  return s.leniency[slot] > 0 && proposal.score >= best.score - s.leniency[slot] ? proposal : best;
}

void Vocabulary::record_likeliest(int record, const Candidate* likeliest, int count,
                                  Normaliser normaliser) {
  const int records = sampled_.records.rows;
  for (int rank = 0; rank < count; ++rank) {
    int32_t* out = sampled_.candidates + 2 * rank * records + record;
    out[0] = likeliest[rank].id, out[records] = bits_of(normaliser.log_prob(likeliest[rank].score));
  }
}

// Also moves the row on, or stops it.
void Vocabulary::record(Emitter emitter, int token, float log_prob) {
  const StackState& state = decoder_.state();
  const int row = emitter.row, slot = state.seq_slot[row], position = state.position[row];
  const int32_t fields[] = {slot, position, token, state.loop[row], bits_of(log_prob)};
  std::copy(std::begin(fields), std::end(fields), sampled_.records[emitter.record]);
  searches_.tokens[slot][position] = state.token[row] = token;
  const bool ends = is_end(token) || position >= state.last_position[row];
  state.status[row] = ends ? kStopped : kEntering;
  state.position[row] += !ends;
}

bool Vocabulary::is_end(int token) const {
  return std::count(special_.ends.begin(), special_.ends.end(), token);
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
  if (s.masked[slot]) apply_mask(s.masks[row], size(), logits, -INFINITY);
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
