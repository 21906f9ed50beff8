// Attention for a few rows with the same keys. Part of ops.cpp.
//
// The entries are read once, a block of keys at a time and each from end to end, while the next
// block is fetched. Two queries go together where they can, and share the loads.
#pragma once

#include "ops.h"
#include "ops_rows.h"
#include "simd.h"

namespace sut {
namespace {

// Over entries of type T: float or Half.
template <class T>
class Attention {
 public:
  explicit Attention(const AttentionJob& job)
      : job_(job),
        width_(job.heads * job.head_width),
        padded_((job.keys + kKeyBlock - 1) / kKeyBlock * kKeyBlock),
        queries_(job.rows * job.top_k) {}

  void run() {
    point(coming_, 0, 0);  // the first block is asked for all at once, not a miss at a time
    for (int head = 0; head < job_.heads; ++head) fetch(head);
    for (int first = 0; first < job_.keys; first += kKeyBlock) {
      // After the last keys come the first values.
      const bool last = first + kKeyBlock >= job_.keys;
      point(keys_, first, 0), point(coming_, last ? 0 : first + kKeyBlock, last ? width_ : 0);
      for (int head = 0; head < job_.heads; ++head) {
        fetch(head);
        for (int q = 0; q < queries_; q += paired(q) ? 2 : 1) {
          if (job_.relative) {
            paired(q) ? score<2, true>(head, q, first) : score<1, true>(head, q, first);
          } else {
            paired(q) ? score<2, false>(head, q, first) : score<1, false>(head, q, first);
          }
        }
      }
    }
    for (int q = 0; q < queries_; ++q)
      for (int head = 0; head < job_.heads; ++head) soften(head, q);
    for (int first = 0; first < job_.keys; first += kKeyBlock) {
      point(keys_, first, width_), point(coming_, first + kKeyBlock, width_);
      for (int head = 0; head < job_.heads; ++head) {
        if (first + kKeyBlock < job_.keys) fetch(head);
        int q = 0;
        for (; q + 2 <= queries_; q += 2) mix<2>(head, q, first);
        if (q < queries_) mix<1>(head, q, first);
      }
    }
  }

 private:
  // After a head's scores comes the sum of their exponentials.
  SUT_INLINE float* scores(int head, int q) const {
    return job_.scores + size_t(q * job_.heads + head) * (padded_ + kKeyBlock);
  }

  // Relative positions change the keys, so then only the queries of one row can share them.
  SUT_INLINE bool paired(int q) const {
    return q + 1 < queries_ && (!job_.relative || (q + 1) % job_.top_k);
  }

  // A block that runs past the end repeats the last key.
  SUT_INLINE void point(const T** block, int first, int column) const {
    for (int j = 0; j < kKeyBlock; ++j) {
      const int key = first + j < job_.keys ? first + j : job_.keys - 1;
      block[j] = static_cast<const T*>(job_.entries[key]) + column;
    }
  }

  SUT_INLINE void fetch(int head) const {
    for (int i = head * job_.head_width; i < (head + 1) * job_.head_width; i += 64 / sizeof(T))
      SUT_UNROLLED_FOR (int j = 0; j < kKeyBlock; ++j) __builtin_prefetch(coming_[j] + i);
  }

  template <int Q, bool kRelative>
  SUT_INLINE void score(int head, int first_query, int first) const {
    constexpr int kKeys = kLanes / Q;
    const int column = head * job_.head_width;
    for (int part = 0; part < kKeyBlock && first + part < job_.keys; part += kKeys) {
      const float* relative[kKeys];
      for (int j = 0; kRelative && j < kKeys; ++j) {
        int distance = first + part + j - job_.positions[first_query / job_.top_k];
        distance = distance < -kMaxDistance  ? -kMaxDistance
                   : distance > kMaxDistance ? kMaxDistance
                                             : distance;
        relative[j] = job_.relative + (distance + kRelativeCentre) * width_;
      }
      Vec sums[kLanes] = {};
      for_vectors(job_.head_width, [&](int i, int lanes) __attribute__((always_inline)) {
        Vec query[Q];
        for (int q = 0; q < Q; ++q)
          query[q] = load(job_.queries[first_query + q] + column + i, lanes);
        SUT_UNROLLED_FOR (int j = 0; j < kKeys; ++j) {
          Vec k = load(keys_[part + j] + column + i, lanes);
          if (kRelative) k += load(relative[j] + column + i, lanes);
          for (int q = 0; q < Q; ++q) sums[q * kKeys + j] = fma(query[q], k, sums[q * kKeys + j]);
        }
      });
      float totals[kLanes];
      store(totals, sum_each(sums));
      for (int q = 0; q < Q; ++q)
        std::memcpy(scores(head, first_query + q) + first + part, totals + q * kKeys,
                    kKeys * sizeof(float));
    }
  }

  // Turns a query's scores into unnormalised weights.
  SUT_INLINE void soften(int head, int q) const {
    float* x = scores(head, q);
    const float* bias = job_.score_bias;
    if (bias) bias += head * job_.score_bias_stride - job_.positions[q / job_.top_k];
    Vec best = splat(-kInfinity);
    for (int j = 0; j < padded_; j += kLanes) {
      const int lanes = job_.keys - j;
      Vec score = load(x + j);
      if (bias) score = fma(splat(job_.scale), score, load(bias + j, lanes));
      score = select(first_lanes(lanes), score, splat(-kInfinity));
      store(x + j, score);
      best = max(score, best);
    }
    x[padded_] = sum_exp(x, padded_, largest(best), bias ? 1 : job_.scale, x);
    if (!job_.shaping) return;
    const float* shares = job_.shaping + 3 * head;
    const float factor = shares[1] / x[padded_], uniform = shares[2] / job_.keys;
    for (int j = 0; j < job_.keys; ++j) x[j] = factor * x[j] - uniform;
    x[job_.positions[q / job_.top_k]] += shares[0];
    x[padded_] = 1;
  }

  // Adds a block of values to V vectors of the results from `column`, of which each has `lanes`.
  template <int Q, int V>
  SUT_INLINE void mix_columns(int head, int first_query, int first, int column, int lanes) const {
    const int count = job_.keys - first < kKeyBlock ? job_.keys - first : kKeyBlock;
    float* results[Q];
    const float* weights[Q];
    Vec sums[Q][V];
    SUT_UNROLLED_FOR (int q = 0; q < Q; ++q) {
      results[q] = job_.results[first_query + q] + column;
      weights[q] = scores(head, first_query + q);
      SUT_UNROLLED_FOR (int v = 0; v < V; ++v)
        sums[q][v] = first ? load(results[q] + v * kLanes, lanes) : Vec{};
    }
    for (int j = 0; j < count; ++j) {
      SUT_UNROLLED_FOR (int v = 0; v < V; ++v) {
        const Vec value = load(keys_[j] + column + v * kLanes, lanes);
        SUT_UNROLLED_FOR (int q = 0; q < Q; ++q)
          sums[q][v] = fma(splat(weights[q][first + j]), value, sums[q][v]);
      }
    }
    SUT_UNROLLED_FOR (int q = 0; q < Q; ++q) {
      if (first + count == job_.keys) {
        const float factor = 1.0f / weights[q][padded_];
        SUT_UNROLLED_FOR (int v = 0; v < V; ++v) sums[q][v] *= factor;
      }
      SUT_UNROLLED_FOR (int v = 0; v < V; ++v) store(results[q] + v * kLanes, sums[q][v], lanes);
    }
  }

  template <int Q>
  SUT_INLINE void mix(int head, int q, int first) const {
    int column = head * job_.head_width;
    const int end = column + job_.head_width;
    for (; Q == 1 && column + 8 * kLanes <= end; column += 8 * kLanes)
      mix_columns<Q, 8>(head, q, first, column, kLanes);
    for (; column + 4 * kLanes <= end; column += 4 * kLanes)
      mix_columns<Q, 4>(head, q, first, column, kLanes);
    for_vectors(end - column,
                [&](int i, int lanes) { mix_columns<Q, 1>(head, q, first, column + i, lanes); });
  }

  const AttentionJob job_;
  const int width_, padded_, queries_;
  const T *keys_[kKeyBlock], *coming_[kKeyBlock];  // this block's keys or values, and the next's
};

void attend(const AttentionJob& job) {
  job.half ? Attention<Half>(job).run() : Attention<float>(job).run();
}

}  // namespace
}  // namespace sut
