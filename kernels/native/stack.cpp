#include "stack.h"

#include <algorithm>
#include <cmath>

namespace sut {
namespace {

constexpr int kMaxGroup = 8;  // rows that attend together

template <class Size>
int most(const StackWeights& w, Size size) {
  int best = 0;
  for (const Sublayer& sublayer : w.layers[0]) best = std::max(best, size(sublayer));
  return best;
}

int operand_bytes(int inputs) { return 2 * int(round_up(inputs, kSpan)); }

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
      max_keys_(std::max(state.kv_slots.columns, state.source_entries.columns)),
      max_causal_queries_(w_.rope ? std::max(kCausalQueries, w_.layers[0][0].group) : 0),
      normed_(state.capacity(), w_.width),
      row_bytes_(state.capacity(), operand_bytes(w_.width)),
      hidden_(state.capacity(), most_hidden(w_)),
      scores_(state.capacity(), std::max(2, state.assignments.columns)),
      inputs_(state.capacity()),
      operands_(state.capacity()),
      row_entries_(state.capacity()),
      targets_(state.capacity()),
      experts_(size_t(state.capacity()) * max_top_k_),
      order_(experts_.size()),
      weights_(experts_.size()),
      inner_(experts_.size(), max_inner_),
      up_outputs_(experts_.size(), w_.layers[0].back().up_proj.outputs()),
      outputs_(experts_.size(), std::max(w_.width, w_.rope ? w_.layers[0][0].entries.width : 0)),
      pair_bytes_(experts_.size(),
                  std::max<size_t>(operand_bytes(max_inner_), sparse_room(max_inner_))),
      pair_lines_(experts_.size(), w_.layers[0].back().activation == Activation::kRelu
                                       ? sparse_room(max_inner_)
                                       : 0),
      pair_operands_(experts_.size()),
      entry_pointers_(compute.pool.threads(), max_keys_),
      query_pointers_(compute.pool.threads(),
                      std::max(kMaxGroup * max_top_k_, max_causal_queries_)),
      attention_scores_(
          compute.pool.threads(),
          w_.rope
              ? 0
              : attention_scratch(most(w_, [](const Sublayer& s) { return s.heads; }), max_keys_)),
      entry_scratch_(compute.pool.threads() * kProductRows, w_.layers[0][0].entries.width),
      causal_scratch_(compute.pool.threads(),
                      causal_scratch(max_causal_queries_, w_.layers[0][0].head_width)) {}

void Stack::tick(int bound) {
  find_rows(bound, kEntering);
  if (!live_.empty()) enter();
  find_rows(bound, kLive);
  if (live_.empty()) return;
  if (!w_.gates.empty()) return sweep();
  w_.rope ? group_by_sequence() : group_by_source();
  // Without exits, the first layer's entries were written before this loop began.
  for (int layer = 0; layer < int(w_.layers.size()); ++layer)
    run_layer(layer, w_.exits || layer > 0);
  w_.exits ? exit() : halt();
}

void Stack::read_output(int row, float* out) const {
  const float* normed = w_.final_norm.apply(ops_, state_.mixture[row], w_.width, out);
  if (normed != out) std::copy_n(normed, w_.width, out);
}

void Stack::write_source(Stack& encoder, int bound) {
  constexpr int kCross = 1;  // a layer's second sublayer
  const StackState& source = encoder.state_;
  encoder.find_rows(bound, kStopped);
  const int count = int(encoder.live_.size());
  for (int i = 0; i < count; ++i) {
    const int row = encoder.live_[i];
    encoder.row_entries_[i] = source.source_entries[source.seq_slot[row]][source.position[row]];
    source.status[row] = kFree;
  }
  encoder.read_rows(source.mixture, encoder.live_.data(), count, encoder.w_.final_norm,
                    w_.layers[0][kCross].key_value);
  for (const Layer& layer : w_.layers)
    write_entries(layer[kCross], encoder.operands_.data(), encoder.row_entries_.data(), count);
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
    const int token = state_.token[row];
    if (w_.tied_table) {
      w_.tied_table->embed(token, raw);
    } else if (w_.embedding.storage == Storage::kFloat16) {
      ops_.from_half(static_cast<const Half*>(w_.embedding[token]), d, raw);
    } else {
      std::copy_n(static_cast<const float*>(w_.embedding[token]), d, raw);
    }
    float* const zeros = state_.settled[row];
    std::fill_n(zeros, d, 0.0f);
    const float* added = w_.positions ? w_.positions + size_t(state_.position[row]) * d : zeros;
    ops_.add_scaled(added, w_.embedding_scale, raw, d, raw);
    std::copy_n(raw, d, state_.mixture[row]);
  });
  for (const int row : live_) {
    state_.status[row] = kLive;
    state_.log_remaining[row] = 0;
    state_.slot_loops[state_.kv_slot(row)] = state_.loop[row] = 0;
  }
  if (!w_.exits) write_first_entries();
}

// Fills `inputs_` with the normalised rows, and `operands_` with them as `reader` takes them.
void Stack::read_rows(const Grid<float>& from, const int32_t* rows, int count, const Norm& norm,
                      const Matrices& reader) {
  compute_.rows(count, kElementCost * w_.width, [&](int i, int) {
    inputs_[i] = norm.apply(ops_, from[rows[i]], w_.width, normed_[i]);
    operands_[i] = reader.operand(ops_, inputs_[i], row_bytes_[i]);
  });
}

void Stack::run_layer(int layer, bool writes_entries) {
  for (int number = 0; number < int(w_.layers[layer].size()); ++number)
    run_sublayer(layer, number, writes_entries);
}

void Stack::run_sublayer(int layer, int number, bool writes_entries) {
  const Sublayer& sublayer = w_.layers[layer][number];
  const int count = int(live_.size()), top_k = sublayer.top_k;
  if (!sublayer.shares_input)
    read_rows(state_.raw, live_.data(), count, sublayer.before, sublayer.in);
  if (sublayer.routed()) {
    score(sublayer.router, count);
    compute_.rows(count, kElementCost * top_k * sublayer.in.count(),
                  [&](int i, int) { choose_experts(sublayer, i); });
    if (*state_.tracing) trace_experts(layer, number);
    plan_tiles(sublayer, number);
  }
  if (sublayer.kind == Sublayer::kFeedForward) {
    feed_forward(sublayer);
  } else {
    if (writes_entries && sublayer.kind == Sublayer::kSelfAttention) write_own_entries(sublayer);
    project(sublayer, sublayer.in, operands_.data(), top_k, inner_);
    w_.rope ? attend_causally(sublayer) : attend_all(sublayer);
    if (!sublayer.out.empty()) project(sublayer, sublayer.out, pair_operands_.data(), 1, outputs_);
  }
  compute_.rows(count, kElementCost * w_.width * top_k, [&](int i, int) { combine(sublayer, i); });
}

// From `operands_` to `outputs_`.
void Stack::feed_forward(const Sublayer& sublayer) {
  if (sublayer.routed()) return routed_feed_forward(sublayer);
  const int count = int(live_.size()), inner = sublayer.in.outputs();
  dense(sublayer.in, operands_.data(), count, inner_, sublayer.activation);
  if (!sublayer.up_proj.empty()) dense(sublayer.up_proj, operands_.data(), count, up_outputs_);
  compute_.rows(count, kElementCost * inner, [&](int i, int) { finish_inner(sublayer, i); });
  dense(sublayer.out, pair_operands_.data(), count, outputs_);
}

// Makes a pair's row of `inner_` ready for the sublayer's second matrix.
void Stack::finish_inner(const Sublayer& sublayer, int pair) {
  if (!sublayer.up_proj.empty())
    ops_.multiply(inner_[pair], up_outputs_[pair], sublayer.in.outputs());
  const Matrices& out = sublayer.out;
  pair_operands_[pair] =
      sublayer.activation == Activation::kRelu
          ? out.sparse_operand(ops_, inner_[pair], pair_bytes_[pair], pair_lines_[pair])
          : out.operand(ops_, inner_[pair], pair_bytes_[pair]);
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
          in[i - first] = {has_hidden ? hidden_[i] : inputs_[i]};
          out[i - first] = scores_[i];
        }
        ops_.product(last[0], 0, last.panels(), in, out, end - first, Activation::kNone);
      });
}

// Every pair through its expert's matrix, or through the one matrix of a dense sublayer.
void Stack::project(const Sublayer& sublayer, const Matrices& matrices, const Operand* in,
                    int in_divisor, const Table<float>& out) {
  if (sublayer.routed()) return project_pairs(matrices, in, in_divisor, out);
  dense(matrices, in, int(live_.size()), out);
}

void Stack::dense(const Matrices& matrix, const Operand* in, int count, const Table<float>& out,
                  Activation activation) {
  for (int i = 0; i < count; ++i) targets_[i] = out[i];
  compute_.dense(matrix, in, targets_.data(), count, activation);
}

// Rows of one source have the same keys: all of its own rows in the encoder, and in the decoder's
// cross-attention a beam's hypotheses or a prompt's tokens. Those attend together.
void Stack::group_by_source() {
  const int count = int(live_.size());
  const auto source = [&](int row) { return state_.source_entries[state_.seq_slot[row]][0]; };
  const bool has_source = state_.source_length[live_[0]] > 0;
  if (has_source && w_.causal) {
    std::stable_sort(live_.begin(), live_.end(),
                     [&](int a, int b) { return source(a) < source(b); });
  }
  const int most = has_source ? std::clamp(count / compute_.pool.threads(), 1, kMaxGroup) : 1;
  groups_.assign(1, 0);
  for (int i = 1; i < count; ++i)
    if (i - groups_.back() == most || source(live_[i]) != source(live_[i - 1]))
      groups_.push_back(i);
  groups_.push_back(count);
}

void Stack::attend_all(const Sublayer& sublayer) {
  const int keys = std::max(state_.position[live_[0]], state_.source_length[live_[0]]) + 8;
  const int64_t macs = int64_t(kAttentionCost) * keys * sublayer.top_k * sublayer.entries.width;
  const bool causal_keys = sublayer.kind == Sublayer::kSelfAttention && w_.causal;
  compute_.pool.run(int(groups_.size()) - 1, macs * live_.size(), [&](int group, int thread) {
    const int first = groups_[group], end = groups_[group + 1];
    for (int i = first, last = first; i < end; i = last) {
      // A token's entries depend on the reader's loop, but those of a source do not.
      const auto same_keys = [&](int other) {
        return sublayer.kind == Sublayer::kCrossAttention ||
               (!causal_keys && state_.loop[live_[other]] == state_.loop[live_[i]]);
      };
      while (++last < end && same_keys(last)) {
      }
      attend(sublayer, i, last - i, thread);
    }
  });
}

// Lists up to `most` of the entries that a row attends to, and returns their number.
int Stack::list_entries(const Sublayer& sublayer, int row, int most, const void** entries) const {
  const bool is_self = sublayer.kind == Sublayer::kSelfAttention;
  const int keys =
      std::min(most, is_self && w_.causal ? state_.position[row] + 1 : state_.source_length[row]);
  const int32_t* table = (is_self ? state_.kv_slots : state_.source_entries)[state_.seq_slot[row]];
  const StoredRows cache = sublayer.entries;
  const int loops = is_self ? w_.loops : 1, loop = state_.loop[row];
  for (int j = 0; j < keys; ++j) {
    const int64_t slot = table[j];
    entries[j] = cache[loops > 1 ? slot * loops + std::min(loop, state_.slot_loops[slot]) : slot];
  }
  return keys;
}

// Replaces the rows' queries in `inner_` by what they attend to.
void Stack::attend(const Sublayer& sublayer, int first, int rows, int thread) {
  const int top_k = sublayer.top_k;
  const bool is_self = sublayer.kind == Sublayer::kSelfAttention;
  const void** entries = entry_pointers_[thread];
  const int keys = list_entries(sublayer, live_[first], max_keys_, entries);
  int positions[kMaxGroup];
  float** queries = query_pointers_[thread];
  for (int i = 0; i < rows; ++i) positions[i] = state_.position[live_[first + i]];
  for (int q = 0; q < rows * top_k; ++q) queries[q] = inner_[first * top_k + q];
  AttentionJob job;
  job.queries = job.results = queries;
  job.entries = entries;
  job.storage = sublayer.entries.storage;
  job.positions = positions;
  job.relative = sublayer.relative;
  job.score_bias = is_self && w_.score_bias ? w_.score_bias + w_.max_positions - 1 : nullptr;
  job.score_bias_stride = 2 * w_.max_positions - 1;
  job.shaping = sublayer.shaping;
  job.scale = sublayer.scale;
  job.scores = attention_scores_[thread];
  job.rows = rows;
  job.keys = keys;
  job.top_k = top_k;
  job.heads = sublayer.heads;
  job.head_width = sublayer.head_width;
  const void* next_entries[kKeysAhead];
  job.next_entries = next_entries;
  if (first + rows < int(live_.size()))  // A thread takes its rows in order.
    job.next_keys = list_entries(sublayer, live_[first + rows], kKeysAhead, next_entries);
  ops_.attend(job);
  for (int pair = first * top_k; pair < (first + rows) * top_k; ++pair) {
    if (sublayer.out.empty()) {
      std::copy_n(inner_[pair], w_.width, outputs_[pair]);
    } else {
      finish_inner(sublayer, pair);
    }
  }
}

void Stack::combine(const Sublayer& sublayer, int i) {
  float* raw = state_.raw[live_[i]];
  if (!sublayer.skip) std::fill_n(raw, w_.width, 0.0f);
  sublayer.on_output.apply(ops_, outputs_[i], w_.width, outputs_[i]);
  for (int pair = i * sublayer.top_k; pair < (i + 1) * sublayer.top_k; ++pair)
    ops_.add_scaled(raw, sublayer.routed() ? weights_[pair] : 1, outputs_[pair], w_.width, raw);
  sublayer.after.apply(ops_, raw, w_.width, raw);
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
    row_entries_[i] = state_.kv_slot(live_[i]) * w_.loops + (w_.loops > 1) * state_.loop[live_[i]];
  if (w_.rope) return write_rope_entries(attention);
  write_entries(attention, operands_.data(), row_entries_.data(), count);
  if (attention.out.empty()) copy_values(attention);
}

// With no value projection, the values are the live rows' `inputs_`.
void Stack::copy_values(const Sublayer& attention) {
  const int d = w_.width;
  compute_.rows(int(live_.size()), kElementCost * d, [&](int i, int) {
    attention.entries.write(ops_, row_entries_[i], d, inputs_[i], d);
  });
}

void Stack::write_entries(const Sublayer& attention, const Operand* in, const int32_t* entries,
                          int count) {
  const StoredRows& cache = attention.entries;
  compute_.tiles(attention.key_value, count, [&](const DenseTile& tile, int thread) {
    const int32_t* tile_entries = entries + tile.first_row;
    const int first = tile.first_panel * kPanel,
              last = std::min(tile.last_panel * kPanel, attention.key_value.outputs());
    float* out[kProductRows];
    for (int i = 0; i < tile.rows; ++i) {
      out[i] = entry_scratch_[thread * kProductRows + i];
      const char* entry = static_cast<const char*>(cache[tile_entries[i]]);
      const size_t end = stored_bytes(cache.storage, last);
      for (size_t at = stored_bytes(cache.storage, first); at < end; at += kLine)
        __builtin_prefetch(entry + at, /*write=*/1);
    }
    ops_.product(attention.key_value[0], tile.first_panel, tile.last_panel, in + tile.first_row,
                 out, tile.rows, Activation::kNone);
    for (int i = 0; i < tile.rows; ++i)  // A span is whole pairs of panels, and so whole blocks.
      cache.write(ops_, tile_entries[i], first, out[i] + first, last - first);
  });
}

}  // namespace sut
