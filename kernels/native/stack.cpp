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
  for (const Sublayer& sublayer : w.sublayers) best = std::max(best, size(sublayer));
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
      targets_(state.capacity()),
      experts_(size_t(state.capacity()) * max_top_k_),
      order_(experts_.size()),
      weights_(experts_.size()),
      inner_(experts_.size(), max_inner_),
      outputs_(experts_.size(), w_.width),
      pair_bytes_(experts_.size(), max_inner_),
      pair_operands_(experts_.size()),
      key_pointers_(compute.pool.threads(), 2 * max_keys_),
      attention_scratch_(compute.pool.threads(), 2 * (max_keys_ + max_top_k_ * max_inner_)) {}

void Stack::tick(int bound) {
  find_rows(bound, kEntering);
  if (!live_.empty()) enter();
  find_rows(bound, kLive);
  if (live_.empty()) return;
  for (int number = 0; number < int(w_.sublayers.size()); ++number) run_sublayer(number);
  halt();
}

void Stack::project_outputs(const int32_t* rows, int count, const Matrices& matrix,
                           float* const* out) {
  compute_.rows(count, kElementCost * w_.width, [&](int i, int) {
    const float* x = w_.final_norm.apply(ops_, state_.mixture[rows[i]], w_.width, normed_[i]);
    operands_[i] = matrix.operand(ops_, x, row_bytes_[i]);
  });
  compute_.dense(matrix, operands_.data(), out, count);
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
    ops_.add_scaled(w_.positions + size_t(state_.position[row]) * d, w_.embedding_scale,
                    w_.embedding + size_t(state_.token[row]) * d, d, state_.raw[row]);
    std::copy_n(state_.raw[row], d, state_.mixture[row]);
    std::fill_n(state_.settled[row], d, 0.0f);
  });
  for (const int row : live_) {
    state_.status[row] = kLive;
    state_.log_remaining[row] = 0;
    state_.kv_slot_steps[state_.kv_slot(row)] = state_.step[row] = 0;
  }
  write_entries();
}

void Stack::run_sublayer(int number) {
  const Sublayer& sublayer = w_.sublayers[number];
  const int count = int(live_.size()), d = w_.width, top_k = sublayer.top_k;
  const int64_t product_macs = int64_t(count) * top_k * d * sublayer.in.outputs();

  compute_.rows(count, kElementCost * d, [&](int i, int) {
    inputs_[i] = sublayer.before.apply(ops_, state_.raw[live_[i]], d, normed_[i]);
    operands_[i] = sublayer.in.operand(ops_, inputs_[i], row_bytes_[i]);
  });
  score(sublayer.router, count);
  compute_.rows(count, kElementCost * top_k * sublayer.in.count(),
                [&](int i, int) { choose_experts(sublayer, i); });
  plan_tiles(number);

  const int tiles = int(tiles_.size());
  if (sublayer.kind == Sublayer::kFeedForward) {
    compute_.pool.run(tiles, 2 * product_macs, [&](int task, int) {
      const Tile& tile = tiles_[task];
      multiply(sublayer.in, tile, operands_.data(), top_k, inner_, w_.activation);
      for (int at = tile.first; at < tile.first + tile.count; ++at) {
        const int pair = order_[at];
        pair_operands_[pair] = sublayer.out.operand(ops_, inner_[pair], pair_bytes_[pair]);
      }
      multiply(sublayer.out, tile, pair_operands_.data(), 1, outputs_);
    });
  } else {
    compute_.pool.run(tiles, product_macs, [&](int task, int) {
      multiply(sublayer.in, tiles_[task], operands_.data(), top_k, inner_);
    });
    const int keys = std::max(state_.position[live_[0]], state_.source_length[live_[0]]) + 8;
    compute_.rows(count, int64_t(kAttentionCost) * keys * top_k * w_.entry_width(),
                  [&](int i, int thread) { attend(sublayer, i, thread); });
    compute_.pool.run(tiles, product_macs, [&](int task, int) {
      multiply(sublayer.out, tiles_[task], pair_operands_.data(), 1, outputs_);
    });
  }
  compute_.rows(count, kElementCost * d * top_k, [&](int i, int) { combine(sublayer, i); });
}

// From `inputs_`, and their `operands_`, to `scores_`.
void Stack::score(const Scorer& scorer, int count) {
  const bool has_hidden = !scorer.hidden.empty();
  if (has_hidden) {
    for (int i = 0; i < count; ++i) targets_[i] = hidden_[i];
    compute_.dense(scorer.hidden, operands_.data(), targets_.data(), count, scorer.activation);
  }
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
void Stack::plan_tiles(int number) {
  const Sublayer& sublayer = w_.sublayers[number];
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
  const float** entries = key_pointers_[thread];
  const float** relative = entries + max_keys_;
  for (int j = 0; j < keys; ++j) {
    if (!own) {
      entries[j] = state_.entries[state_.source_entries[seq_slot][j]];
      continue;
    }
    const int64_t kv_slot = state_.kv_slots[seq_slot][j];
    entries[j] =
        state_.entries[kv_slot * w_.steps + std::min(state_.step[row], state_.kv_slot_steps[kv_slot])];
    const int distance = std::clamp(j - position, -kMaxDistance, kMaxDistance);
    relative[j] = w_.relative + (distance + kRelativeCentre) * a;
  }
  float* scores = attention_scratch_[thread];
  float* queries = scores + 2 * max_keys_;
  float* result = queries + top_k * a;
  for (int q = 0; q < top_k; ++q) std::copy_n(inner_[i * top_k + q], a, queries + q * a);
  ops_.attend({queries, entries, own ? relative : nullptr, scores, result, keys, top_k, w_.heads,
               w_.head_width});
  for (int q = 0, pair = i * top_k; q < top_k; ++q, ++pair) {
    std::copy_n(result + q * a, a, inner_[pair]);
    pair_operands_[pair] = sublayer.out.operand(ops_, inner_[pair], pair_bytes_[pair]);
  }
}

void Stack::combine(const Sublayer& sublayer, int i) {
  float* raw = state_.raw[live_[i]];
  for (int pair = i * sublayer.top_k; pair < (i + 1) * sublayer.top_k; ++pair)
    ops_.add_scaled(raw, weights_[pair], outputs_[pair], w_.width, raw);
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
    state_.kv_slot_steps[state_.kv_slot(row)] = ++state_.step[row];
    if (state_.step[row] == state_.max_steps[row]) {
      stop(row);
    } else {
      live_[count++] = row;
    }
  }
  live_.resize(count);
  write_entries();
  if (w_.gate.scores.empty()) return;
  compute_.rows(count, kElementCost * d, [&](int i, int) {
    const float* x = w_.gate_norm.apply(ops_, state_.raw[live_[i]], d, normed_[i]);
    operands_[i] = w_.gate.hidden.operand(ops_, x, row_bytes_[i]);
  });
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

// Projects each live row's mixture into its entry for the coming step.
void Stack::write_entries() {
  const int count = int(live_.size());
  compute_.rows(count, kElementCost * w_.width, [&](int i, int) {
    const int row = live_[i];
    const float* x = w_.sublayers[0].before.apply(ops_, state_.mixture[row], w_.width, normed_[i]);
    operands_[i] = w_.key_value.operand(ops_, x, row_bytes_[i]);
    targets_[i] = state_.entries[int64_t(state_.kv_slot(row)) * w_.steps + state_.step[row]];
  });
  compute_.dense(w_.key_value, operands_.data(), targets_.data(), count);
}

void Stack::stop(int row) {
  state_.status[row] = state_.last_position[row] == kNeverEmits ? kStopped : kEmitting;
}

}  // namespace sut
