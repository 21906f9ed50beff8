// The part of `Stack` for self-attention with rotary positions, whose contexts are long.
#include <algorithm>
#include <tuple>

#include "stack.h"

namespace sut {

// Applies the norm on each head, if any, and then RoPE to live row i's queries or keys.
void Stack::apply_rope(const Norm& norm, int i, float* heads, int width) const {
  const int head_width = w_.layers[0][0].head_width;
  const float* rope = w_.rope + size_t(state_.position[live_[i]]) * head_width;
  for (float* head = heads; head < heads + width; head += head_width) {
    norm.apply(ops_, head, head_width, head);
    ops_.rotate(head, rope, head_width);
  }
}

// From the live rows' `operands_` to their `row_entries_`.
void Stack::write_rope_entries(const Sublayer& attention) {
  const StoredRows& cache = attention.entries;
  const int count = int(live_.size());
  dense(attention.key_value, operands_.data(), count, outputs_);
  compute_.rows(count, kElementCost * cache.width, [&](int i, int) {
    apply_rope(attention.key_norm, i, outputs_[i], cache.width / 2);
    cache.write(ops_, row_entries_[i], 0, outputs_[i], cache.width);
  });
}

// A prompt's rows that are in the same loop read the same entries, so they attend together.
void Stack::group_by_sequence() {
  const auto keys = [&](int row) { return std::pair(state_.seq_slot[row], state_.loop[row]); };
  std::sort(live_.begin(), live_.end(), [&](int a, int b) {
    return std::pair(keys(a), state_.position[a]) < std::pair(keys(b), state_.position[b]);
  });
  const Sublayer& attention = w_.layers[0][0];
  const int count = int(live_.size()), kv_heads = attention.heads / attention.group;
  const int even = divide_up(count * kv_heads, 3 * compute_.pool.threads());  // tasks for all
  const int most = std::min(even, max_causal_queries_ / attention.group);
  groups_.assign(1, 0);
  for (int i = 1; i < count; ++i)
    if (i - groups_.back() == most || keys(live_[i]) != keys(live_[i - 1])) groups_.push_back(i);
  groups_.push_back(count);
}

// From the queries in `inner_` to `pair_operands_`. A task is a group of rows by one head of keys.
void Stack::attend_causally(const Sublayer& attention) {
  const int count = int(live_.size()), kv_heads = attention.heads / attention.group;
  const int head_width = attention.head_width, width = attention.group * head_width;
  const int groups = int(groups_.size()) - 1;
  int64_t macs = 0;
  for (const int row : live_) macs += int64_t(kAttentionCost) * (state_.position[row] + 8) * width;
  // Heads vary fastest: their keys lie side by side, and are fetched together.
  compute_.pool.run(groups * kv_heads, macs * kv_heads, [&](int task, int thread) {
    const int head = task % kv_heads, group = task / kv_heads;
    const int first = groups_[group], end = groups_[group + 1];
    thread_local std::vector<int> key_counts;
    key_counts.clear();
    float** queries = query_pointers_[thread];
    for (int i = first; i < end; ++i) {
      float* query_heads = inner_[i] + head * width;
      apply_rope(attention.query_norm, i, query_heads, width);
      for (int column = 0; column < width; column += head_width) {
        queries[key_counts.size()] = query_heads + column;
        key_counts.push_back(state_.position[live_[i]] + 1);
      }
    }
    const int loop = state_.loop[live_[first]];
    const int32_t* kv_slots = state_.kv_slots[state_.seq_slot[live_[first]]];
    const void** entries = entry_pointers_[thread];
    for (int j = 0; j < key_counts.back(); ++j) {
      const int depth = loop ? std::min(loop, state_.slot_loops[kv_slots[j]]) : 0;
      entries[j] = attention.entries[int64_t(kv_slots[j]) * w_.loops + depth];
    }
    CausalJob job;
    job.queries = queries;
    job.key_counts = key_counts.data();
    job.entries = entries;
    job.half = attention.entries.storage == Storage::kFloat16;
    job.key_column = head * head_width;
    job.value_column = (kv_heads + head) * head_width;
    job.scale = attention.scale;
    job.scratch = causal_scratch_[thread];
    job.count = int(key_counts.size());
    job.head_width = head_width;
    ops_.attend_causally(job);
  });
  compute_.rows(count, kElementCost * kv_heads * width,
                [&](int i, int) { finish_inner(attention, i); });
}

}  // namespace sut
