// How a row's loop ends, under each kind of halting.
#include <algorithm>
#include <cmath>

#include "stack.h"

namespace sut {
namespace {

float softplus(float x) { return std::max(x, 0.0f) + std::log1p(std::exp(-std::abs(x))); }

}  // namespace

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
  give_away(row, logit);
  if (state_.log_remaining[row] < state_.log_floor[row]) stop(row);
}

void Stack::exit() {
  const int count = int(live_.size()), d = w_.width;
  compute_.rows(count, kElementCost * d, [&](int i, int) {
    float* raw = state_.raw[live_[i]];
    std::copy_n(raw, d, state_.mixture[live_[i]]);
    inputs_[i] = w_.gate_norm.apply(ops_, raw, d, raw);
  });
  score(w_.gate, count);
  for (int i = 0; i < count; ++i) {
    const int row = live_[i];
    ++state_.loop[row];
    give_away(row, scores_[i][0]);
    if (state_.loop[row] == state_.max_loops[row] ||
        state_.log_remaining[row] < state_.log_floor[row]) {
      stop(row);
    } else {
      state_.slot_loops[state_.kv_slot(row)] = state_.loop[row];
    }
  }
}

// Once through the layers, with `LayerExit` halting.
void Stack::sweep() {
  left_.clear();
  for (int layer = 0; layer < int(w_.layers.size()); ++layer) {
    // No token of a sequence reads a layer past its `max_loops`.
    const auto unread = [&](int row) { return layer >= state_.max_loops[row]; };
    left_.erase(std::remove_if(left_.begin(), left_.end(), unread), left_.end());
    const int going = int(live_.size());
    if (layer > 0) {  // one product makes the entries of both kinds of row
      const Sublayer& attention = w_.layers[layer][0];
      live_.insert(live_.end(), left_.begin(), left_.end());
      read_rows(state_.raw, live_.data(), int(live_.size()), attention.before, attention.key_value);
      write_own_entries(attention);
      live_.resize(going);
    }
    if (going == 0) continue;
    group_by_source();
    run_layer(layer, /*writes_entries=*/false);
    leave_after(layer);
  }
}

// Moves the rows that halt from `live_` to `left_`.
void Stack::leave_after(int layer) {
  const int count = int(live_.size());
  const Scorer& gate = w_.gates[layer];
  if (!gate.scores.empty()) {
    compute_.rows(count, kElementCost * w_.width, [&](int i, int) {
      inputs_[i] = w_.gate_norm.apply(ops_, state_.raw[live_[i]], w_.width, normed_[i]);
    });
    score(gate, count);
  }
  int going = 0;
  for (int i = 0; i < count; ++i) {
    const int row = live_[i];
    const bool is_last = ++state_.loop[row] == state_.max_loops[row];
    if (!is_last) give_away(row, scores_[i][0]);
    if (is_last || state_.log_remaining[row] < state_.log_floor[row]) {
      std::copy_n(state_.raw[row], w_.width, state_.mixture[row]);
      stop(row);
      left_.push_back(row);
    } else {
      live_[going++] = row;
    }
  }
  live_.resize(going);
}

// The gate's share of what remains, after the loop that was just counted.
void Stack::give_away(int row, float halt_logit) {
  state_.log_remaining[row] -= softplus(halt_logit);
  if (*state_.tracing)
    state_.traced_halts[row][state_.loop[row] - 1] = 1 / (1 + std::exp(-halt_logit));
}

void Stack::stop(int row) {
  state_.status[row] = state_.last_position[row] == kNeverEmits ? kStopped : kEmitting;
}

}  // namespace sut
