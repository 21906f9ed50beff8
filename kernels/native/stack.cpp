#include "stack.h"

#include <algorithm>
#include <cmath>

namespace sut {
namespace {

// Row-wise work is not made of MACs. These weigh it, per element, for the pool's benefit.
constexpr int kElementCost = 40, kAttentionCost = 12, kScoreCost = 8;

template <class Size>
int most(const StackWeights& w, Size size) {
  int best = 0;
  for (const Sublayer& sublayer : w.layers[0]) best = std::max(best, size(sublayer));
  return best;
}

int most_hidden(const StackWeights& w) {
  const int routers = most(w, [](const Sublayer& s) { return s.router.hidden.outputs(); });
  return std::max(routers, w.gate.hidden.outputs());
}

}  // namespace

Stack::Stack(StackWeights weights, const StackState& state, Compute& compute)
    : w_(std::move(weights)),
      state_(state),
      compute_(compute),
      ops_(compute.ops),
      max_top_k_(most(w_, [](const Sublayer& s) { return s.top_k; })),
      max_inner_(most(w_, [](const Sublayer& s) { return s.in.outputs(); })),
      max_keys_(int(round_up(std::max(state.kv_slots.columns, state.source_entries.columns), 8))),
      normed_(state.capacity(), w_.width),
      row_bytes_(state.capacity(), w_.width),
      hidden_(state.capacity(), most_hidden(w_)),
      scores_(state.capacity(), std::max(2, state.assignments.columns)),
      inputs_(state.capacity()),
      operands_(state.capacity()),
      own_entries_(state.capacity()),
      targets_(state.capacity()),
      experts_(size_t(state.capacity()) * max_top_k_),
      order_(experts_.size()),
      weights_(experts_.size()),
      inner_(experts_.size(), max_inner_),
      multipliers_(experts_.size(), w_.layers[0].back().multiplier.outputs()),
      outputs_(experts_.size(), w_.width),
      pair_bytes_(experts_.size(), max_inner_),
      pair_operands_(experts_.size()),
      entry_pointers_(compute.pool.threads(), max_keys_),
      relative_pointers_(compute.pool.threads(), max_keys_),
      attention_scratch_(compute.pool.threads(), 2 * (max_keys_ + max_top_k_ * max_inner_)),
      entry_scratch_(compute.pool.threads() * kProductRows, w_.layers[0][0].entries.width) {}

void Stack::tick(int bound) {
  find_rows(bound, kEntering);
  if (!live_.empty()) enter();
  find_rows(bound, kLive);
  if (live_.empty()) return;
  for (const Layer& layer : w_.layers) {
    // The first layer's entries were written before this loop began.
    const bool writes_entries = &layer != &w_.layers[0];
    for (int number = 0; number < int(layer.size()); ++number)
      run_sublayer(layer[number], number, writes_entries);
  }
  halt();
}

void Stack::project_outputs(const int32_t* rows, int count, const Matrices& matrix,
                            float* const* out) {
  read_rows(state_.mixture, rows, count, w_.final_norm, matrix);
  compute_.dense(matrix, operands_.data(), out, count);
}

void Stack::write_source(Stack& encoder, const int32_t* rows, const int32_t* entries, int count) {
  constexpr int kCross = 1;  // a layer's second sublayer
  const Matrices& reader = w_.layers[0][kCross].key_value;
  encoder.read_rows(encoder.state_.mixture, rows, count, encoder.w_.final_norm, reader);
  for (const Layer& layer : w_.layers)
    write_entries(layer[kCross], encoder.operands_.data(), entries, count);
}

void Stack::find_rows(int bound, Status status) {
  live_.clear();
  for (int row = 0; row < bound; ++row)
    if (state_.status[row] == status) live_.push_back(row);
}

void Stack::enter() {
  const int d = w_.width;
  compute_.rows(int(live_.size()), kElementCost * d, [&](int i, int) {
    const int row = live_[i];
    float* raw = state_.raw[row];
    const void* embedding = w_.embedding[state_.token[row]];
    if (w_.embedding.half) {
      ops_.from_half(static_cast<const Half*>(embedding), d, raw);
    } else {
      std::copy_n(static_cast<const float*>(embedding), d, raw);
    }
    ops_.add_scaled(w_.positions + size_t(state_.position[row]) * d, w_.embedding_scale, raw, d,
                    raw);
    std::copy_n(raw, d, state_.mixture[row]);
    std::fill_n(state_.settled[row], d, 0.0f);
  });
  for (const int row : live_) {
    state_.status[row] = kLive;
    state_.log_remaining[row] = 0;
    state_.slot_loops[state_.kv_slot(row)] = state_.loop[row] = 0;
  }
  write_first_entries();
}

// Fills `inputs_` with the normalised rows, and `operands_` with them as `reader` takes them.
void Stack::read_rows(const Grid<float>& from, const int32_t* rows, int count, const Norm& norm,
                      const Matrices& reader) {
  compute_.rows(count, kElementCost * w_.width, [&](int i, int) {
    inputs_[i] = norm.apply(ops_, from[rows[i]], w_.width, normed_[i]);
    operands_[i] = reader.operand(ops_, inputs_[i], row_bytes_[i]);
  });
}

void Stack::run_sublayer(const Sublayer& sublayer, int number, bool writes_entries) {
  const int count = int(live_.size()), top_k = sublayer.top_k;
  read_rows(state_.raw, live_.data(), count, sublayer.before, sublayer.in);
  if (sublayer.routed()) {
    score(sublayer.router, count);
    compute_.rows(count, kElementCost * top_k * sublayer.in.count(),
                  [&](int i, int) { choose_experts(sublayer, i); });
    plan_tiles(sublayer, number);
  }
  if (sublayer.kind == Sublayer::kFeedForward) {
    feed_forward(sublayer);
  } else {
    if (writes_entries && sublayer.kind == Sublayer::kSelfAttention) write_own_entries(sublayer);
    project(sublayer, sublayer.in, operands_.data(), top_k, inner_);
    const int keys = std::max(state_.position[live_[0]], state_.source_length[live_[0]]) + 8;
    compute_.rows(count, int64_t(kAttentionCost) * keys * top_k * sublayer.entries.width,
                  [&](int i, int thread) { attend(sublayer, i, thread); });
    project(sublayer, sublayer.out, pair_operands_.data(), 1, outputs_);
  }
  compute_.rows(count, kElementCost * w_.width * top_k, [&](int i, int) { combine(sublayer, i); });
}

// From `operands_` to `outputs_`.
void Stack::feed_forward(const Sublayer& sublayer) {
  const int count = int(live_.size()), top_k = sublayer.top_k, inner = sublayer.in.outputs();
  const bool gated = !sublayer.multiplier.empty();
  if (!sublayer.routed()) {
    dense(sublayer.in, operands_.data(), count, inner_, sublayer.activation);
    if (gated) dense(sublayer.multiplier, operands_.data(), count, multipliers_);
    compute_.rows(count, kElementCost * inner, [&](int i, int) { finish_inner(sublayer, i); });
    dense(sublayer.out, pair_operands_.data(), count, outputs_);
    return;
  }
  // An expert is small, so one task takes its pairs through all of its matrices.
  const int64_t macs = int64_t(2) * count * top_k * w_.width * inner;
  compute_.pool.run(int(tiles_.size()), macs, [&](int task, int) {
    const Tile& tile = tiles_[task];
    multiply(sublayer.in, tile, operands_.data(), top_k, inner_, sublayer.activation);
    if (gated) multiply(sublayer.multiplier, tile, operands_.data(), top_k, multipliers_);
    for (int at = tile.first; at < tile.first + tile.count; ++at)
      finish_inner(sublayer, order_[at]);
    multiply(sublayer.out, tile, pair_operands_.data(), 1, outputs_);
  });
}

// Makes a pair's row of `inner_` ready for the sublayer's second matrix.
void Stack::finish_inner(const Sublayer& sublayer, int pair) {
  if (!sublayer.multiplier.empty())
    ops_.multiply(inner_[pair], multipliers_[pair], sublayer.in.outputs());
  pair_operands_[pair] = sublayer.out.operand(ops_, inner_[pair], pair_bytes_[pair]);
}

// From `inputs_`, and their `operands_`, to `scores_`.
void Stack::score(const Scorer& scorer, int count) {
  const bool has_hidden = !scorer.hidden.empty();
  if (has_hidden) dense(scorer.hidden, operands_.data(), count, hidden_, scorer.activation);
  const Matrices& last = scorer.scores;
  compute_.blocks(
      count, kScoreCost * last.inputs() * last.panels() * kPanel, [&](int first, int end, int) {
        Operand in[kRowBlock];
        float* out[kRowBlock];
        for (int i = first; i < end; ++i) {
          in[i - first] = {has_hidden ? hidden_[i] : inputs_[i], 1, 0};
          out[i - first] = scores_[i];
        }
        ops_.product(last[0], 0, last.panels(), in, out, end - first, Activation::kNone);
      });
}

void Stack::choose_experts(const Sublayer& sublayer, int i) {
  float* scores = scores_[i];
  const int experts = sublayer.in.count(), first = i * sublayer.top_k;
  const float total =
      ops_.sum_exp(scores, experts, scores[ops_.arg_max(scores, experts)], 1, scores);
  float chosen = 0;
  for (int pair = first; pair < first + sublayer.top_k; ++pair) {
    const int expert = experts_[pair] = ops_.arg_max(scores, experts);
    chosen += weights_[pair] = scores[expert] / total;
    scores[expert] = -1;
  }
  for (int pair = first; pair < first + sublayer.top_k; ++pair)
    weights_[pair] /= chosen + kRouterEpsilon;
}

// A counting sort of the pairs by expert, cut into tiles. The largest go first, to even the end.
void Stack::plan_tiles(const Sublayer& sublayer, int number) {
  const int pairs = int(live_.size()) * sublayer.top_k, experts = sublayer.in.count();
  starts_.assign(experts, 0);
  for (int pair = 0; pair < pairs; ++pair) ++starts_[experts_[pair]];
  tiles_.clear();
  for (int expert = 0, start = 0; expert < experts; ++expert) {
    const int count = starts_[expert], pieces = divide_up(count, kProductRows);
    state_.assignments[number][expert] += count;
    starts_[expert] = start;
    for (int piece = 0; piece < pieces; ++piece) {
      const int size = count / pieces + (piece < count % pieces);
      tiles_.push_back({expert, start, size});
      start += size;
    }
  }
  for (int pair = 0; pair < pairs; ++pair) order_[starts_[experts_[pair]]++] = pair;
  std::sort(tiles_.begin(), tiles_.end(), [](const Tile& a, const Tile& b) {
    return a.count != b.count ? a.count > b.count : a.first < b.first;
  });
}

// Every pair through its expert's matrix, or through the one matrix of a dense sublayer.
void Stack::project(const Sublayer& sublayer, const Matrices& matrices, const Operand* in,
                    int in_divisor, const Table<float>& out) {
  const int pairs = int(live_.size()) * sublayer.top_k;
  if (!sublayer.routed()) return dense(matrices, in, pairs, out);
  const int64_t macs = int64_t(pairs) * matrices.inputs() * matrices.outputs();
  compute_.pool.run(int(tiles_.size()), macs,
                    [&](int task, int) { multiply(matrices, tiles_[task], in, in_divisor, out); });
}

void Stack::dense(const Matrices& matrix, const Operand* in, int count, const Table<float>& out,
                  Activation activation) {
  for (int i = 0; i < count; ++i) targets_[i] = out[i];
  compute_.dense(matrix, in, targets_.data(), count, activation);
}

// A pair reads in[pair / in_divisor]: its row's operand, or with a divisor of 1 its own.
void Stack::multiply(const Matrices& matrices, const Tile& tile, const Operand* in, int in_divisor,
                     const Table<float>& out, Activation activation) {
  Operand gathered[kProductRows];
  float* scattered[kProductRows];
  for (int j = 0; j < tile.count; ++j) {
    const int pair = order_[tile.first + j];
    gathered[j] = in[pair / in_divisor];
    scattered[j] = out[pair];
  }
  ops_.product(matrices[tile.expert], 0, matrices.panels(), gathered, scattered, tile.count,
               activation);
}

// Replaces the row's queries in `inner_` by what they attend to.
void Stack::attend(const Sublayer& sublayer, int i, int thread) {
  const int row = live_[i], seq_slot = state_.seq_slot[row], position = state_.position[row];
  const int top_k = sublayer.top_k, a = sublayer.in.outputs();
  const bool own = sublayer.kind == Sublayer::kSelfAttention;
  const int keys = own && w_.causal ? position + 1 : state_.source_length[row];
  const void** entries = entry_pointers_[thread];
  const float** relative = sublayer.relative ? relative_pointers_[thread] : nullptr;
  for (int j = 0; j < keys; ++j) {
    if (!own) {
      entries[j] = sublayer.entries[state_.source_entries[seq_slot][j]];
      continue;
    }
    const int64_t slot = state_.kv_slots[seq_slot][j];
    entries[j] =
        sublayer.entries[slot * w_.loops + std::min(state_.loop[row], state_.slot_loops[slot])];
    const int distance = std::clamp(j - position, -kMaxDistance, kMaxDistance);
    if (relative) relative[j] = sublayer.relative + (distance + kRelativeCentre) * a;
  }
  float* queries = attention_scratch_[thread] + 2 * max_keys_;
  for (int q = 0; q < top_k; ++q) std::copy_n(inner_[i * top_k + q], a, queries + q * a);
  AttentionJob job;
  job.queries = queries;
  job.entries = entries;
  job.half = sublayer.entries.half;
  job.relative = relative;
  job.score_bias = own && w_.score_bias ? w_.score_bias + w_.max_positions - 1 - position : nullptr;
  job.score_bias_stride = 2 * w_.max_positions - 1;
  job.scale = sublayer.scale;
  job.scores = attention_scratch_[thread];
  job.result = queries + top_k * a;
  job.keys = keys;
  job.top_k = top_k;
  job.heads = sublayer.heads;
  job.head_width = sublayer.head_width;
  ops_.attend(job);
  for (int q = 0, pair = i * top_k; q < top_k; ++q, ++pair) {
    std::copy_n(job.result + q * a, a, inner_[pair]);
    finish_inner(sublayer, pair);
  }
}

void Stack::combine(const Sublayer& sublayer, int i) {
  float* raw = state_.raw[live_[i]];
  for (int pair = i * sublayer.top_k; pair < (i + 1) * sublayer.top_k; ++pair)
    ops_.add_scaled(raw, sublayer.routed() ? weights_[pair] : 1, outputs_[pair], w_.width, raw);
  sublayer.after.apply(ops_, raw, w_.width, raw);
}

void Stack::halt() {
  const int d = w_.width;
  compute_.rows(int(live_.size()), kElementCost * d, [&](int i, int) {
    const int row = live_[i];
    const float remaining = std::exp(state_.log_remaining[row]);
    ops_.add_scaled(state_.settled[row], remaining, state_.raw[row], d, state_.mixture[row]);
  });
  int count = 0;
  for (const int row : live_) {
    state_.slot_loops[state_.kv_slot(row)] = ++state_.loop[row];
    if (state_.loop[row] == state_.max_loops[row]) {
      stop(row);
    } else {
      live_[count++] = row;
    }
  }
  live_.resize(count);
  write_first_entries();
  if (w_.gate.scores.empty()) return;
  read_rows(state_.raw, live_.data(), count, w_.gate_norm, w_.gate.hidden);
  score(w_.gate, count);
  compute_.rows(count, kElementCost * d, [&](int i, int) { read_gate(i); });
}

void Stack::read_gate(int i) {
  const int row = live_[i];
  const float logit = scores_[i][1] - scores_[i][0];  // of halting
  const float share = std::exp(state_.log_remaining[row]) / (1 + std::exp(-logit));
  ops_.add_scaled(state_.settled[row], share, state_.raw[row], w_.width, state_.settled[row]);
  state_.log_remaining[row] -= std::max(logit, 0.0f) + std::log1p(std::exp(-std::abs(logit)));
  if (state_.log_remaining[row] < state_.log_floor[row]) stop(row);
}

// The first layer's keys and values for the coming loop, from each live row's mixture.
void Stack::write_first_entries() {
  const Sublayer& attention = w_.layers[0][0];
  read_rows(state_.mixture, live_.data(), int(live_.size()), attention.before, attention.key_value);
  write_own_entries(attention);
}

// From the live rows' `operands_`.
void Stack::write_own_entries(const Sublayer& attention) {
  const int count = int(live_.size());
  for (int i = 0; i < count; ++i)
    own_entries_[i] = state_.kv_slot(live_[i]) * w_.loops + state_.loop[live_[i]];
  write_entries(attention, operands_.data(), own_entries_.data(), count);
}

void Stack::write_entries(const Sublayer& attention, const Operand* in, const int32_t* entries,
                          int count) {
  const StoredRows& cache = attention.entries;
  compute_.tiles(attention.key_value, count, [&](const DenseTile& tile, int thread) {
    const int32_t* own = entries + tile.first_row;
    float* out[kProductRows];
    for (int i = 0; i < tile.rows; ++i)
      out[i] = cache.half ? entry_scratch_[thread * kProductRows + i]
                          : static_cast<float*>(cache[own[i]]);
    ops_.product(attention.key_value[0], tile.first_panel, tile.last_panel, in + tile.first_row,
                 out, tile.rows, Activation::kNone);
    if (!cache.half) return;
    const int first = tile.first_panel * kPanel,
              last = std::min(tile.last_panel * kPanel, cache.width);
    for (int i = 0; i < tile.rows; ++i)
      ops_.to_half(out[i] + first, last - first, static_cast<Half*>(cache[own[i]]) + first);
  });
}

void Stack::stop(int row) {
  state_.status[row] = state_.last_position[row] == kNeverEmits ? kStopped : kEmitting;
}

}  // namespace sut
