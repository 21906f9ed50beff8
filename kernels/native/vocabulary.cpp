#include "vocabulary.h"

#include <algorithm>
#include <cmath>

namespace sut {
namespace {

constexpr int kLogitCost = 30;  // the work on one logit, weighed in MACs

}  // namespace

Vocabulary::Vocabulary(Matrices embedding, Stack& decoder, const SampledTokens& sampled,
                       SpecialTokens special, Compute& compute)
    : embedding_(std::move(embedding)),
      decoder_(decoder),
      sampled_(sampled),
      special_(special),
      compute_(compute),
      targets_(decoder.state().capacity()),
      logits_(kProductRows, size()),
      scratch_(compute.pool.threads(), size()) {}

template <class Body>
void Vocabulary::with_logits(const int32_t* rows, int total, const Body& body) {
  for (int first = 0, chunks = divide_up(total, kProductRows); chunks > 0; --chunks) {
    const int count = (total - first) / chunks;
    for (int i = 0; i < count; ++i) targets_[i] = logits_[i];
    decoder_.project_outputs(rows + first, count, embedding_, targets_.data());
    compute_.rows(count, int64_t(kLogitCost) * size(),
                  [&](int i, int thread) { body(first + i, logits_[i], thread); });
    first += count;
  }
}

void Vocabulary::emit(int bound) {
  emitting_.clear();
  for (int row = 0; row < bound; ++row)
    if (decoder_.state().status[row] == kEmitting) emitting_.push_back(row);
  with_logits(emitting_.data(), int(emitting_.size()), [&](int i, float* logits, int thread) {
    choose(emitting_[i], logits, scratch_[thread]);
  });
}

void Vocabulary::likeliest(const int32_t* rows, int count, int wanted, float* values,
                           int32_t* ids) {
  with_logits(rows, count, [&](int i, float* logits, int) {
    const auto [peak, log_total] = normaliser(logits, compute_.ops.arg_max(logits, size()));
    for (int at = i * wanted; at < (i + 1) * wanted; ++at) {
      ids[at] = compute_.ops.arg_max(logits, size());
      values[at] = (logits[ids[at]] - peak) - log_total;
      logits[ids[at]] = -INFINITY;
    }
  });
}

void Vocabulary::log_probs(const int32_t* rows, int count, float* out) {
  for (int i = 0; i < count; ++i) targets_[i] = out + size_t(i) * size();
  decoder_.project_outputs(rows, count, embedding_, targets_.data());
  compute_.rows(count, int64_t(kLogitCost) * size(), [&](int i, int) {
    float* logits = targets_[i];
    const auto [peak, log_total] = normaliser(logits, compute_.ops.arg_max(logits, size()));
    for (int id = 0, n = size(); id < n; ++id) logits[id] = (logits[id] - peak) - log_total;
  });
}

Vocabulary::Normaliser Vocabulary::normaliser(const float* logits, int likeliest) const {
  const float peak = logits[likeliest];
  return {peak, std::log(compute_.ops.sum_exp(logits, size(), peak, 1, nullptr))};
}

void Vocabulary::choose(int row, float* logits, float* scratch) {
  const StackState& state = decoder_.state();
  const int kv_slot = state.kv_slot(row);
  int token = compute_.ops.arg_max(logits, size());
  const auto [peak, log_total] = normaliser(logits, token);
  logits[special_.pad] = -INFINITY;
  if (state.position[row] < state.min_position[row]) logits[special_.end] = -INFINITY;
  if (logits[token] == -INFINITY) token = compute_.ops.arg_max(logits, size());
  if (state.temperature[row] > 0)
    token =
        sample(logits, logits[token], state.temperature[row], sampled_.uniforms[kv_slot], scratch);

  sampled_.tokens[kv_slot] = state.token[row] = token;
  sampled_.log_probs[kv_slot] = (logits[token] - peak) - log_total;
  const bool ends = token == special_.end || state.position[row] == state.last_position[row];
  state.status[row] = ends ? kStopped : kEntering;
  state.position[row] += !ends;
}

int Vocabulary::sample(const float* logits, float peak, float temperature, float uniform,
                       float* weights) const {
  const double goal =
      double(uniform) * compute_.ops.sum_exp(logits, size(), peak, 1 / temperature, weights);
  double running = 0;
  int token = 0;  // if rounding keeps the sum short of the goal, the last id that has any weight
  for (int id = 0, n = size(); id < n && running <= goal; ++id) {
    running += weights[id];
    if (weights[id] > 0) token = id;
  }
  return token;
}

}  // namespace sut
