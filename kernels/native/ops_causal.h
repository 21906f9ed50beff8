// Causal attention over many keys, a block at a time, with an online softmax. Part of ops.cpp.
//
// A block's keys are converted and transposed once for all queries. Scores and sums of values are
// then small matrix products. Blocks start at fixed positions and a hidden key has a weight of
// exactly 0, so a query's result does not depend on the others in its job.
#pragma once

#include "ops.h"
#include "simd.h"

namespace sut {
namespace {

// out = factors * out + left . right, over a tile of R rows by V vectors. With no factors, out is
// not read.
struct SmallProduct {
  const float* left;  // [rows][left_stride]
  int left_stride;
  const float* right;  // [depth][columns]
  int depth, columns;
  float* out;  // [rows][columns]
  const float* factors;

  template <int R, int V>
  SUT_INLINE void tile(int row, int column) const {
    Vec sums[R][V];
    float* const to = out + row * columns + column;
    SUT_UNROLLED_FOR (int r = 0; r < R; ++r)
      SUT_UNROLLED_FOR (int v = 0; v < V; ++v)
        sums[r][v] = factors ? load(to + r * columns + v * kLanes) * factors[row + r] : Vec{};
    const float *x = left + row * left_stride, *w = right + column;
    for (int k = 0; k < depth; ++k, w += columns) {
      SUT_UNROLLED_FOR (int r = 0; r < R; ++r) {
        const Vec scalar = splat(x[r * left_stride + k]);
        SUT_UNROLLED_FOR (int v = 0; v < V; ++v)
          sums[r][v] = fma(scalar, load(w + v * kLanes), sums[r][v]);
      }
    }
    SUT_UNROLLED_FOR (int r = 0; r < R; ++r)
      SUT_UNROLLED_FOR (int v = 0; v < V; ++v) store(to + r * columns + v * kLanes, sums[r][v]);
  }

  template <int R, int V>
  SUT_INLINE void strip(int row) const {
    int column = 0;
    for (; column + V * kLanes <= columns; column += V * kLanes) tile<R, V>(row, column);
    if constexpr (V * kLanes > kCausalColumns)
      if (column < columns) tile<R, kCausalColumns / kLanes>(row, column);
  }

  void run(int row, int end) const {
    constexpr int kVectors = kLanes == 16 ? 4 : 2;  // AVX-512 has twice the registers.
    for (; row + 6 <= end; row += 6) strip<6, kVectors>(row);
    if (end - row == 4) return strip<4, kVectors>(row);
    if (end - row >= 3) strip<3, 4>(row), row += 3;
    if (end - row == 2) strip<2, 4>(row);
    if (end - row == 1) strip<1, 4>(row);
  }
};

// Over entries of type T: float or Half.
template <class T>
class CausalAttention {
 public:
  explicit CausalAttention(const CausalJob& job)
      : job_(job),
        keys_(job.key_counts[job.count - 1]),
        width_((job.head_width + kCausalColumns - 1) / kCausalColumns * kCausalColumns),
        block_(job.scratch),
        queries_(block_ + width_ * kCausalKeys),
        mixed_(queries_ + job.count * width_),
        scores_(mixed_ + job.count * width_),
        peaks_(scores_ + job.count * kCausalKeys),
        totals_(peaks_ + job.count),
        shrinks_(totals_ + job.count) {}

  void run() {
    for (int key = 0; key < kCausalKeys && key < keys_; ++key)
      fetch(key, job_.key_column), fetch(key, job_.value_column);
    for (int q = 0; q < job_.count; ++q) {
      for (int i = 0; i < width_; i += kLanes) {
        store(queries_ + q * width_ + i, part(job_.queries[q], i) * job_.scale);
        store(mixed_ + q * width_ + i, Vec{});
      }
      peaks_[q] = -kInfinity, totals_[q] = 0;
    }
    for (int first = 0, q = 0; first < keys_; first += kCausalKeys) {
      while (job_.key_counts[q] <= first) ++q;  // those before it see none of this block
      const int count = keys_ - first < kCausalKeys ? keys_ - first : kCausalKeys;
      read_keys(first, count);
      SmallProduct{queries_, width_, block_, job_.head_width, kCausalKeys, scores_, nullptr}.run(
          q, job_.count);
      for (int query = q; query < job_.count; ++query) soften(query, first);
      read_values(first, count);
      SmallProduct{scores_, kCausalKeys, block_, count, width_, mixed_, shrinks_}.run(q, job_.count);
    }
    for (int q = 0; q < job_.count; ++q) {
      const float factor = 1.0f / totals_[q];
      for_vectors(job_.head_width, [&](int i, int lanes) {
        store(job_.queries[q] + i, load(mixed_ + q * width_ + i) * factor, lanes);
      });
    }
  }

 private:
  // One vector of a head, with zeros past its end.
  template <class Value>
  SUT_INLINE Vec part(const Value* head, int i) const {
    return i < job_.head_width ? load(head + i, job_.head_width - i) : Vec{};
  }

  // A key past the end stands for the last.
  SUT_INLINE const T* entry(int key, int column) const {
    return static_cast<const T*>(job_.entries[key < keys_ ? key : keys_ - 1]) + column;
  }

  SUT_INLINE void fetch(int key, int column) const {
    const T* head = entry(key, column);
    for (int i = 0; i < job_.head_width; i += 64 / sizeof(T)) __builtin_prefetch(head + i);
  }

  // To [head_width][kCausalKeys]. Columns past `count` are left as they were, and are hidden.
  void read_keys(int first, int count) const {
    for (int key = 0; key < count; key += kLanes) {
      const T* heads[kLanes];
      SUT_UNROLLED_FOR (int j = 0; j < kLanes; ++j) {
        heads[j] = entry(first + key + j, job_.key_column);
        fetch(first + kCausalKeys + key + j, job_.key_column);
      }
      for_vectors(job_.head_width, [&](int i, int lanes) __attribute__((always_inline)) {
        Vec square[kLanes];
        SUT_UNROLLED_FOR (int j = 0; j < kLanes; ++j) square[j] = load(heads[j] + i, lanes);
        transpose(square);
        SUT_UNROLLED_FOR (int j = 0; j < kLanes; ++j)
          store(block_ + (i + j) * kCausalKeys + key, square[j]);
      });
    }
  }

  // To [count][width_].
  void read_values(int first, int count) const {
    const int head_width = job_.head_width;
    for (int key = 0; key < count; ++key) {
      const T* head = entry(first + key, job_.value_column);
      fetch(first + kCausalKeys + key, job_.value_column);
      float* const out = block_ + key * width_;
      for_vectors(head_width, [&](int i, int lanes) { store(out + i, load(head + i, lanes)); });
      for (int i = (head_width + kLanes - 1) / kLanes * kLanes; i < width_; i += kLanes)
        store(out + i, Vec{});
    }
  }

  // Turns a query's scores into weights, and notes how far its earlier sums must shrink.
  SUT_INLINE void soften(int q, int first) const {
    float* x = scores_ + q * kCausalKeys;
    const int visible = job_.key_counts[q] - first;
    for (int j = visible; j < kCausalKeys; ++j) x[j] = -kInfinity;
    Vec best = splat(peaks_[q]);
    for (int j = 0; j < kCausalKeys; j += kLanes) best = max(load(x + j), best);
    const float peak = largest(best);
    const float total = total_of(kCausalKeys, [&](Vec sums, int j, int) {
      const Vec weight = exp(load(x + j) - peak);
      store(x + j, weight);
      return sums + weight;
    });
    shrinks_[q] = peak == peaks_[q] ? 1 : exp(splat(peaks_[q] - peak))[0];
    totals_[q] = totals_[q] * shrinks_[q] + total;
    peaks_[q] = peak;
  }

  const CausalJob job_;
  const int keys_, width_;
  float *const block_, *const queries_, *const mixed_, *const scores_;
  float *const peaks_, *const totals_, *const shrinks_;  // [count]
};

void attend_causally(const CausalJob& job) {
  job.half ? CausalAttention<Half>(job).run() : CausalAttention<float>(job).run();
}

}  // namespace
}  // namespace sut
