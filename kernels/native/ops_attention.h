// Attention for one row, two queries of a head at a time so that they share loads. Part of ops.cpp.
#pragma once

#include "ops.h"
#include "ops_rows.h"
#include "simd.h"

namespace sut {
namespace {

constexpr int kKeyBlock = 4;

struct QueryPair {
  const float* query[2];
  float* scores[2];
  float* result[2];
  int column;  // where the head starts in a key
};

template <bool kRelative>
SUT_INLINE void score_keys(const AttentionJob& job, const QueryPair& pair) {
  for (int first = 0; first < job.keys; first += kKeyBlock) {
    const float *keys[kKeyBlock], *relative[kKeyBlock];
    for (int j = 0; j < kKeyBlock; ++j) {
      const int key = first + j < job.keys ? first + j : first;  // the tail repeats a real key
      keys[j] = job.entries[key] + pair.column;
      relative[j] = kRelative ? job.relative[key] + pair.column : nullptr;
    }
    Vec sums[2 * kKeyBlock] = {};
    for_vectors(job.head_width, [&](int i, int lanes) {
      const Vec q0 = load(pair.query[0] + i, lanes), q1 = load(pair.query[1] + i, lanes);
      for (int j = 0; j < kKeyBlock; ++j) {
        Vec key = load(keys[j] + i, lanes);
        if (kRelative) key += load(relative[j] + i, lanes);
        sums[j] = fma(q0, key, sums[j]);
        sums[kKeyBlock + j] = fma(q1, key, sums[kKeyBlock + j]);
      }
    });
    float scores[kLanes];
    store(scores, sum_each(sums));
    for (int q = 0; q < 2; ++q)
      std::memcpy(pair.scores[q] + first, scores + q * kKeyBlock, kKeyBlock * sizeof(float));
  }
}

// V vectors of the head's values from `offset`, of which each has `lanes`.
template <int V>
SUT_INLINE void mix_values(const AttentionJob& job, const QueryPair& pair, const float* totals,
                           int offset, int lanes) {
  const int column = job.heads * job.head_width + pair.column + offset;
  Vec sums[2][V] = {};
  for (int key = 0; key < job.keys; ++key) {
    const Vec p0 = splat(pair.scores[0][key]), p1 = splat(pair.scores[1][key]);
    for (int v = 0; v < V; ++v) {
      const Vec value = load(job.entries[key] + column + v * kLanes, lanes);
      sums[0][v] = fma(p0, value, sums[0][v]);
      sums[1][v] = fma(p1, value, sums[1][v]);
    }
  }
  for (int q = 0; q < 2; ++q)
    for (int v = 0; v < V; ++v)
      store(pair.result[q] + offset + v * kLanes, sums[q][v] * (1.0f / totals[q]), lanes);
}

// The weights have pushed the entries out of the cache, and they lie too far apart for the
// processor to see them coming.
SUT_INLINE void prefetch_head(const AttentionJob& job, int column) {
  for (int key = 0; key < job.keys; ++key)
    for (int i = 0; i < job.head_width; i += 2 * kLanes)
      __builtin_prefetch(job.entries[key] + column + i, 0, /*into L2*/ 2);
}

void attend(const AttentionJob& job) {
  const int width = job.heads * job.head_width, padded = (job.keys + kLanes - 1) / kLanes * kLanes;
  const float scale = 1.0f / __builtin_sqrtf(float(job.head_width));
  prefetch_head(job, 0);
  for (int column = 0; column < width; column += job.head_width) {
    prefetch_head(job, width + column);
    if (column + job.head_width < width) prefetch_head(job, column + job.head_width);
    for (int first = 0; first < job.top_k; first += 2) {
      const int a = first * width + column;
      const int b = first + 1 < job.top_k ? a + width : a;  // an odd query pairs with itself
      const QueryPair pair{{job.queries + a, job.queries + b},
                           {job.scores, job.scores + padded},
                           {job.result + a, job.result + b},
                           column};
      job.relative ? score_keys<true>(job, pair) : score_keys<false>(job, pair);
      float totals[2];
      for (int q = 0; q < 2; ++q) {
        float* scores = pair.scores[q];
        for (int key = job.keys; key < padded; ++key) scores[key] = -kInfinity;
        totals[q] = sum_exp(scores, padded, max_of(scores, padded), scale, scores);
      }
      int done = 0;
      for (; done + 4 * kLanes <= job.head_width; done += 4 * kLanes)
        mix_values<4>(job, pair, totals, done, kLanes);
      for_vectors(job.head_width - done,
                  [&](int i, int lanes) { mix_values<1>(job, pair, totals, done + i, lanes); });
    }
  }
}

}  // namespace
}  // namespace sut
