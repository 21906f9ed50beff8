// Attention for one row. Two queries of a head go together where there are two, so that they share
// the loads of keys and values. Part of ops.cpp.
#pragma once

#include "ops.h"
#include "ops_rows.h"
#include "simd.h"

namespace sut {
namespace {

// Q queries of one head, over entries of type T: float or Half.
template <class T, int Q>
struct HeadQueries {
  const AttentionJob& job;
  int head;
  int first_query;

  SUT_INLINE int width() const { return job.heads * job.head_width; }
  SUT_INLINE int column() const { return head * job.head_width; }
  SUT_INLINE int padded_keys() const { return (job.keys + kLanes - 1) / kLanes * kLanes; }
  SUT_INLINE int offset(int q) const { return (first_query + q) * width() + column(); }
  SUT_INLINE float* scores(int q) const { return job.scores + q * padded_keys(); }
  SUT_INLINE const T* key(int j) const { return static_cast<const T*>(job.entries[j]) + column(); }

  template <bool kRelative>
  SUT_INLINE void score() const {
    constexpr int kKeys = kLanes / Q;
    const float* queries[Q];
    for (int q = 0; q < Q; ++q) queries[q] = job.queries + offset(q);
    for (int first = 0; first < job.keys; first += kKeys) {
      const T* keys[kKeys];
      const float* relative[kKeys];
      for (int j = 0; j < kKeys; ++j) {
        const int at = first + j < job.keys ? first + j : first;  // the tail repeats a real key
        keys[j] = key(at);
        relative[j] = kRelative ? job.relative[at] + column() : nullptr;
      }
      Vec sums[kLanes] = {};
      for_vectors(job.head_width, [&](int i, int lanes) __attribute__((always_inline)) {
        Vec query[Q];
        for (int q = 0; q < Q; ++q) query[q] = load(queries[q] + i, lanes);
#pragma GCC unroll 8
        for (int j = 0; j < kKeys; ++j) {
          Vec k = load(keys[j] + i, lanes);
          if (kRelative) k += load(relative[j] + i, lanes);
          for (int q = 0; q < Q; ++q) sums[q * kKeys + j] = fma(query[q], k, sums[q * kKeys + j]);
        }
      });
      float totals[kLanes];
      store(totals, sum_each(sums));
      for (int q = 0; q < Q; ++q)
        std::memcpy(scores(q) + first, totals + q * kKeys, kKeys * sizeof(float));
    }
  }

  // Turns a query's scores into unnormalised weights, and gives their sum.
  SUT_INLINE float soften(int q) const {
    float *x = scores(q), scale = job.scale;
    if (job.score_bias) {
      add_scaled(job.score_bias + head * job.score_bias_stride, scale, x, job.keys, x);
      scale = 1;
    }
    for (int j = job.keys; j < padded_keys(); ++j) x[j] = -kInfinity;
    return sum_exp(x, padded_keys(), max_of(x, padded_keys()), scale, x);
  }

  // V vectors of the head's values from `start`, of which each has `lanes`.
  template <int V>
  SUT_INLINE void mix(const float* totals, int start, int lanes) const {
    const float* weights[Q];
    for (int q = 0; q < Q; ++q) weights[q] = scores(q);
    Vec sums[Q][V] = {};
    for (int j = 0; j < job.keys; ++j) {
      const T* values = key(j) + width() + start;
#pragma GCC unroll 8
      for (int v = 0; v < V; ++v) {
        const Vec value = load(values + v * kLanes, lanes);
        for (int q = 0; q < Q; ++q) sums[q][v] = fma(splat(weights[q][j]), value, sums[q][v]);
      }
    }
    for (int q = 0; q < Q; ++q)
      for (int v = 0; v < V; ++v)
        store(job.result + offset(q) + start + v * kLanes, sums[q][v] * (1.0f / totals[q]), lanes);
  }

  SUT_INLINE void attend() const {
    job.relative ? score<true>() : score<false>();
    float totals[Q];
    for (int q = 0; q < Q; ++q) totals[q] = soften(q);
    int done = 0;
    for (; Q == 1 && done + 8 * kLanes <= job.head_width; done += 8 * kLanes)
      mix<8>(totals, done, kLanes);
    for (; done + 4 * kLanes <= job.head_width; done += 4 * kLanes) mix<4>(totals, done, kLanes);
    for_vectors(job.head_width - done, [&](int i, int lanes) { mix<1>(totals, done + i, lanes); });
  }
};

// The weights have pushed the entries out of the cache, and they lie too far apart for the
// processor to see them coming.
template <class T>
SUT_INLINE void prefetch_head(const AttentionJob& job, int column) {
  for (int j = 0; j < job.keys; ++j)
    for (int i = 0; i < job.head_width; i += 64 / sizeof(T))
      __builtin_prefetch(static_cast<const T*>(job.entries[j]) + column + i, 0, /*into L2*/ 2);
}

template <class T>
void attend_over(const AttentionJob& job) {
  prefetch_head<T>(job, 0);
  for (int head = 0; head < job.heads; ++head) {
    prefetch_head<T>(job, (job.heads + head) * job.head_width);
    if (head + 1 < job.heads) prefetch_head<T>(job, (head + 1) * job.head_width);
    int query = 0;
    for (; query + 2 <= job.top_k; query += 2) HeadQueries<T, 2>{job, head, query}.attend();
    if (query < job.top_k) HeadQueries<T, 1>{job, head, query}.attend();
  }
}

void attend(const AttentionJob& job) {
  job.half ? attend_over<Half>(job) : attend_over<float>(job);
}

}  // namespace
}  // namespace sut
