// Attention for a few rows with the same keys. Part of ops.cpp.
//
// The entries are read once, a block of keys at a time and each from end to end, while the next
// block is fetched. Up to four queries go together where they can, and share the loads.
#pragma once

#include "ops.h"
#include "ops_rows.h"
#include "simd.h"

namespace sut {
namespace {

// A score is summed in this many lanes. AVX2 takes two passes, so that it rounds as AVX-512 does.
#ifdef SUT_AVX2
constexpr int kScoreLanes = 16;
#else
constexpr int kScoreLanes = kLanes;
#endif
// The keys in a block: enough for a vector of scores, but few enough to be fetched side by side.
constexpr int kBlock = kLanes > 8 ? kLanes : 8;
constexpr int kMixSums = kLanes == 8 ? 8 : 16;  // vectors of results that stay in registers

constexpr int kUsualHead = 64;  // a width that has unrolled code of its own

// The same address. Without this, the compiler works out every offset from it ahead of a loop, and
// runs out of registers.
template <class T>
SUT_INLINE const T* opaque(const T* address) {
  asm("" : "+r"(address));
  return address;
}

// Over entries of type T: float or Half. kHeadWidth is the job's, or 0 for any.
template <class T, int kHeadWidth>
class Attention {
 public:
  explicit Attention(const AttentionJob& job)
      : job_(job),
        width_(job.heads * job.head_width),
        padded_((job.keys + kKeyBlock - 1) / kKeyBlock * kKeyBlock),
        queries_(job.rows * job.top_k) {}

  void run() {
    // The first block is asked for all at once, not a miss at a time.
    for (int head = 0; head < job_.heads; ++head) fetch(head, job_.entries, job_.keys, 0);
    // Relative positions change the keys, so then only the queries of one row can share them.
    const int sharing = job_.relative ? job_.top_k : queries_;
    for (int first = 0; first < job_.keys; first += kBlock) {
      const int left = job_.keys - first - kBlock;
      point(first, 0);
      for (int q = 0; q < queries_; q += sharing) {
        if (job_.relative) point_relative(first, job_.positions[q / sharing]);
        for (int head = 0; head < job_.heads; ++head) {
          if (q == 0) {  // After the last keys come the first values.
            left > 0 ? fetch(head, job_.entries + first + kBlock, left, 0)
                     : fetch(head, job_.entries, job_.keys, width_);
          }
          job_.relative ? score_all<true>(head, q, q + sharing, first)
                        : score_all<false>(head, q, q + sharing, first);
        }
      }
    }
    soften();
    for (int first = 0; first < job_.keys; first += kBlock) {
      const int left = job_.keys - first - kBlock;
      point(first, width_);
      for (int head = 0; head < job_.heads; ++head) {
        left > 0 ? fetch(head, job_.entries + first + kBlock, left, width_)
                 : fetch(head, job_.next_entries, job_.next_keys, 0);
        int q = 0;
        for (; q + 4 <= queries_; q += 4) mix<4>(head, q, first);
        if (q + 2 <= queries_) mix<2>(head, q, first), q += 2;
        if (q < queries_) mix<1>(head, q, first);
      }
    }
  }

 private:
  SUT_INLINE int head_width() const { return kHeadWidth ? kHeadWidth : job_.head_width; }

  // After a head's scores comes their peak, and later the factor that normalises their weights.
  SUT_INLINE float* scores(int head, int q) const {
    return job_.scores + size_t(q * job_.heads + head) * (padded_ + kKeyBlock);
  }

  // A block that runs past the end repeats the last key.
  SUT_INLINE void point(int first, int column) {
    count_ = job_.keys - first < kBlock ? job_.keys - first : kBlock;
    for (int j = 0; j < kBlock; ++j)
      block_[j] =
          static_cast<const T*>(job_.entries[first + (j < count_ ? j : count_ - 1)]) + column;
  }

  SUT_INLINE void point_relative(int first, int position) {
    for (int j = 0; j < kBlock; ++j) {
      int distance = first + j - position;
      distance = distance < -kMaxDistance  ? -kMaxDistance
                 : distance > kMaxDistance ? kMaxDistance
                                           : distance;
      relative_[j] = job_.relative + (distance + kRelativeCentre) * width_;
    }
  }

  // Asks for one head of a block of entries. They come from memory sooner side by side than one
  // after another.
  SUT_INLINE void fetch(int head, const void* const* entries, int count, int column) const {
    const size_t start = column + head * head_width();
    for (int j = 0, end = count < kBlock ? count : kBlock; j < end; ++j) {
      const T* entry = static_cast<const T*>(entries[j]) + start;
      for (int i = 0; i < head_width(); i += 64 / sizeof(T)) __builtin_prefetch(entry + i);
    }
  }

  template <bool kRelative>
  SUT_INLINE void score_all(int head, int q, int end, int first) const {
    for (; q + 4 <= end; q += 4) score<4, kRelative>(head, q, first);
    if (q + 2 <= end) score<2, kRelative>(head, q, first), q += 2;
    if (q < end) score<1, kRelative>(head, q, first);
  }

  // The scores of Q queries for the block's keys, in tiles that make a vector of them.
  template <int Q, bool kRelative>
  __attribute__((noinline)) void score(int head, int first_query, int first) const {
    constexpr int kKeys = kLanes / Q;
    const size_t column = head * head_width();
    const float* queries[Q];
    float* out[Q];
    SUT_UNROLLED_FOR (int q = 0; q < Q; ++q) {
      queries[q] = opaque(job_.queries[first_query + q] + column);
      out[q] = scores(head, first_query + q) + first;
    }
    for (int part = 0, count = count_; part < count; part += kKeys) {
      const T* keys[kKeys];
      const float* relative[kKeys];
      SUT_UNROLLED_FOR (int j = 0; j < kKeys; ++j) {
        keys[j] = opaque(block_[part + j] + column);
        if (kRelative) relative[j] = opaque(relative_[part + j] + column);
      }
      Vec totals[kLanes];
      SUT_UNROLLED_FOR (int pass = 0; pass < kScoreLanes / kLanes; ++pass) {
        Vec sums[kLanes] = {};
        const auto add = [&](size_t i, int lanes) __attribute__((always_inline)) {
          Vec query[Q];
          SUT_UNROLLED_FOR (int q = 0; q < Q; ++q) query[q] = pinned(load(queries[q] + i, lanes));
          SUT_UNROLLED_FOR (int j = 0; j < kKeys; ++j) {
            Vec key = load(keys[j] + i, lanes);
            if (kRelative) key += load(relative[j] + i, lanes);
            SUT_UNROLLED_FOR (int q = 0; q < Q; ++q)
              sums[q * kKeys + j] = pinned(fma(query[q], key, sums[q * kKeys + j]));
          }
        };
        int i = pass * kLanes;
        for (; i + kLanes <= head_width(); i += kScoreLanes) add(i, kLanes);
        if (i < head_width()) add(i, head_width() - i);
        SUT_UNROLLED_FOR (int k = 0; k < kLanes; ++k)
          totals[k] = pass ? totals[k] + sums[k] : sums[k];
      }
      float tile[kLanes];
      store(tile, sum_each(totals));
      SUT_UNROLLED_FOR (int q = 0; q < Q; ++q)
        std::memcpy(out[q] + part, tile + q * kKeys, kKeys * sizeof(float));
    }
  }

  // Turns the scores into weights. Each of the two loops is short, so that the processor can
  // overlap the work on several heads.
  void soften() const {
    const int keys = job_.keys, padded = padded_;
    const Vec scale = splat(job_.scale);
    for (int q = 0; q < queries_; ++q) {
      const float* bias = job_.score_bias;
      if (bias) bias -= job_.positions[q / job_.top_k];
      for (int head = 0; head < job_.heads; ++head) {
        float* x = scores(head, q);
        Vec best = splat(-kInfinity);
        for_vectors(keys, [&](int j, int lanes) {
          Vec score = scale * load(x + j);
          if (bias) score += load(bias + head * job_.score_bias_stride + j, lanes);
          if (lanes < kLanes) score = select(first_lanes(lanes), score, splat(-kInfinity));
          store(x + j, score);
          best = max(score, best);
        });
        x[padded] = largest(best);
      }
    }
    for (int row = 0; row < queries_ * job_.heads; ++row) {
      float* x = scores(row, 0);
      const float peak = x[padded];
      x[padded] = 1 / total_of<kKeyBlock>(keys, [&](Vec sums, int j, int) {
                    const Vec weights = exp(load(x + j) - peak);
                    store(x + j, weights);
                    return sums + weights;
                  });
    }
    for (int q = 0; job_.shaping && q < queries_; ++q)
      for (int head = 0; head < job_.heads; ++head) shape(head, q);
  }

  SUT_INLINE void shape(int head, int q) const {
    float* x = scores(head, q);
    const float* shares = job_.shaping + 3 * head;
    const float factor = shares[1] * x[padded_], uniform = shares[2] / job_.keys;
    for (int j = 0; j < job_.keys; ++j) x[j] = factor * x[j] - uniform;
    x[job_.positions[q / job_.top_k]] += shares[0];
    x[padded_] = 1;
  }

  // Adds the block's values to V vectors of the results from `column`, of which each has `lanes`.
  template <int Q, int V>
  SUT_INLINE void mix_columns(int head, int first_query, int first, int column, int lanes) const {
    float* results[Q];
    const float* weights[Q];
    Vec sums[Q][V];
    SUT_UNROLLED_FOR (int q = 0; q < Q; ++q) {
      results[q] = job_.results[first_query + q] + column;
      weights[q] = scores(head, first_query + q) + first;
      SUT_UNROLLED_FOR (int v = 0; v < V; ++v)
        sums[q][v] = first ? load(results[q] + v * kLanes, lanes) : Vec{};
    }
    for (size_t j = 0, count = count_; j < count; ++j) {
      const T* values = opaque(block_[j] + column);
      SUT_UNROLLED_FOR (int v = 0; v < V; ++v) {
        const Vec value = load(values + v * kLanes, lanes);
        SUT_UNROLLED_FOR (int q = 0; q < Q; ++q)
          sums[q][v] = fma(splat(weights[q][j]), value, sums[q][v]);
      }
    }
    if (first + kBlock >= job_.keys) {
      SUT_UNROLLED_FOR (int q = 0; q < Q; ++q)
        SUT_UNROLLED_FOR (int v = 0; v < V; ++v) sums[q][v] *= weights[q][padded_ - first];
    }
    SUT_UNROLLED_FOR (int q = 0; q < Q; ++q)
      SUT_UNROLLED_FOR (int v = 0; v < V; ++v) store(results[q] + v * kLanes, sums[q][v], lanes);
  }

  template <int Q>
  void mix(int head, int q, int first) const {
    constexpr int kMost = kUsualHead / kLanes;
    constexpr int V = kMixSums / Q < kMost ? kMixSums / Q : kMost;
    const int column = head * head_width();
    int i = 0;
    for (; i + V * kLanes <= head_width(); i += V * kLanes)
      mix_columns<Q, V>(head, q, first, column + i, kLanes);
    for (; V > 2 && i + V / 2 * kLanes <= head_width(); i += V / 2 * kLanes)
      mix_columns<Q, V / 2>(head, q, first, column + i, kLanes);
    for_vectors(head_width() - i, [&](int at, int lanes) {
      mix_columns<Q, 1>(head, q, first, column + i + at, lanes);
    });
  }

  const AttentionJob job_;
  const int width_, padded_, queries_;
  int count_ = 0;                  // the keys in this block
  const T* block_[kBlock];         // its keys or values
  const float* relative_[kBlock];  // what is added to its keys, for one row
};

template <class T>
void attend_to(const AttentionJob& job) {
  job.head_width == kUsualHead ? Attention<T, kUsualHead>(job).run() : Attention<T, 0>(job).run();
}

void attend(const AttentionJob& job) { job.half ? attend_to<Half>(job) : attend_to<float>(job); }

}  // namespace
}  // namespace sut
