// Attention for a few rows with the same keys. Part of ops.cpp.
//
// A few entries at a time are read from end to end, while those further on are fetched at the same
// pace. A *stream* is one head of one query, and the work goes in *groups* of four streams. Queries
// share the loads of a head, so a group takes up to four of them, and fills up with heads. Its
// scores lie in *tiles* of four streams by four keys, so softmax too does four streams at once.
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
constexpr int kTile = kStreams * kTileKeys, kTileParts = kTile / kLanes;
constexpr int kScoredKeys = kLanes / kStreams;       // which make one vector of a group's scores
constexpr int kMixedVectors = kLanes == 8 ? 8 : 16;  // of results, held in registers

using Scores = float __attribute__((vector_size(4 * kScoredKeys)));

constexpr int kUsualHead = 64;  // a width that has unrolled code of its own

// The same address. Without this, the compiler works out every offset from it ahead of a loop, and
// runs out of registers.
template <class T>
SUT_INLINE const T* opaque(const T* address) {
  asm("" : "+r"(address));
  return address;
}

template <class T>
constexpr unsigned kValuesIn = 1;
template <>
constexpr unsigned kValuesIn<Block> = kBlockValues;

template <class T>
SUT_INLINE Vec load_values(const T* head, size_t i, int lanes) {
  return load(head + i, lanes);
}

SUT_INLINE Vec load_values(const Block* head, size_t i, int) {
  const Block& block = head[i / kBlockValues];
  return load(block.levels + i % kBlockValues) * block.scale;
}

// Called for each vector of a head, this asks for each of its cache lines.
template <class T>
SUT_INLINE void fetch_values(const T* head, size_t i) {
  if (i % (kLine / sizeof(T) * kValuesIn<T>) == 0) __builtin_prefetch(head + i / kValuesIn<T>);
}

// Joins the four lanes of each stream in a part of a tile, and leaves the result in all four.
template <class Join>
SUT_INLINE Vec join_keys(Vec v, Join join) {
  v = join(v, swapped<2>(v));
  return join(v, swapped<1>(v));
}

// Over entries of type T: float, Half or Block. kHeadWidth is the job's, or 0 for any.
template <class T, int kHeadWidth>
class Attention {
 public:
  explicit Attention(const AttentionJob& job)
      : job_(job),
        width_(job.heads * job.head_width),
        tiles_((job.keys + kTileKeys - 1) / kTileKeys),
        lead_(job.keys < kKeysAhead ? job.keys : kKeysAhead) {}

  void run() const {
    // Relative positions change the keys, so then only the queries of one row can share them.
    const int queries = job_.rows * job_.top_k, sharing = job_.relative ? job_.top_k : queries;
    for (int q = 0; q < queries;) {
      const int end = q + sharing;
      for (; q + 4 <= end; q += 4) attend<4>(q);
      if (q + 2 <= end) attend<2>(q), q += 2;
      if (q < end) attend<1>(q++);
    }
  }

 private:
  // Q queries, in all heads.
  template <int Q>
  SUT_INLINE void attend(int first_query) const {
    job_.relative ? score<Q, true>(first_query) : score<Q, false>(first_query);
    for (int head = 0; head < job_.heads; head += kStreams / Q) soften(group<Q>(head));
    for (int head = 0; job_.shaping && head < job_.heads; head += kStreams / Q)
      for (int s = 0; s < kStreams; ++s)
        shape(group<Q>(head) + s * kTileKeys, clamp_head(head + s / Q), first_query + s % Q);
    mix<Q>(first_query);
  }

  SUT_INLINE int head_width() const { return kHeadWidth ? kHeadWidth : job_.head_width; }
  SUT_INLINE int position(int q) const { return job_.positions[q / job_.top_k]; }

  // A group's tiles of scores. One more follows, with the factors that normalise their weights.
  template <int Q>
  SUT_INLINE float* group(unsigned first_head) const {
    return job_.scores + size_t(first_head / (kStreams / Q)) * (tiles_ + 1) * kTile;
  }

  // From a stream's first score to its score for this key.
  SUT_INLINE static size_t place(size_t key) { return key / kTileKeys * kTile + key % kTileKeys; }

  // Work that runs past the last head or key repeats it.
  SUT_INLINE int clamp_head(int head) const { return head < job_.heads ? head : job_.heads - 1; }

  SUT_INLINE const T* keys_of(int key) const {
    return static_cast<const T*>(job_.entries[key < job_.keys ? key : job_.keys - 1]);
  }

  SUT_INLINE const T* values_of(int key) const { return keys_of(key) + width_ / kValuesIn<T>; }

  // The keys are read in order, then the values, and then the next job's keys.
  SUT_INLINE const T* read_after_keys(int key) const {
    return key + lead_ < job_.keys ? keys_of(key + lead_) : values_of(key + lead_ - job_.keys);
  }

  SUT_INLINE const T* values_or_next(int key) const {
    const int next = key - job_.keys;
    return next >= 0 && next < job_.next_keys ? static_cast<const T*>(job_.next_entries[next])
                                              : values_of(key);
  }

  SUT_INLINE const float* relative_at(int distance) const {
    distance = distance < -kMaxDistance  ? -kMaxDistance
               : distance > kMaxDistance ? kMaxDistance
                                         : distance;
    return job_.relative + (distance + kRelativeCentre) * width_;
  }

  template <int Q, bool kRelative>
  __attribute__((noinline)) void score(int first_query) const {
    constexpr int H = kStreams / Q;
    int positions[Q] = {};
    for (int q = 0; q < Q && (kRelative || job_.score_bias); ++q)
      positions[q] = position(first_query + q);
    for (int first = 0; first < job_.keys; first += kScoredKeys) {
      const T *keys[kScoredKeys], *ahead[kScoredKeys];
      const float* relative[kScoredKeys];
      SUT_UNROLLED_FOR (int j = 0; j < kScoredKeys; ++j) {
        keys[j] = keys_of(first + j), ahead[j] = read_after_keys(first + j);
        if (kRelative) relative[j] = relative_at(first + j - positions[0]);
      }
      for (int head = 0; head < job_.heads; head += H) {
        Vec totals[kLanes];  // by stream and key
        SUT_UNROLLED_FOR (int h = 0; h < H; ++h) {
          score_head<Q, kRelative>(first_query, clamp_head(head + h) * head_width(), keys, ahead,
                                   relative, totals + h * Q * kScoredKeys);
        }
        const Vec scores = sum_each(totals) * job_.scale;
        float* out = group<Q>(head) + place(first);
        if (kScoredKeys == kTileKeys && !job_.score_bias) {
          store(out, scores);
          continue;
        }
        Scores streams[kStreams];
        std::memcpy(streams, &scores, sizeof scores);
        SUT_UNROLLED_FOR (int s = 0; s < kStreams; ++s) {
          if (job_.score_bias)
            streams[s] += bias(clamp_head(head + s / Q), first, positions[s % Q]);
          std::memcpy(out + s * kTileKeys, &streams[s], sizeof(Scores));
        }
      }
    }
  }

  SUT_INLINE Scores bias(int head, int first, int position) const {
    const float* from = job_.score_bias + head * job_.score_bias_stride + first - position;
    Scores values{};
    if (first + kScoredKeys <= job_.keys) {
      std::memcpy(&values, from, sizeof values);
    } else {
      SUT_UNROLLED_FOR (int j = 0; j < kScoredKeys; ++j)
        values[j] = from[first + j < job_.keys ? j : 0];
    }
    return values;
  }

  // For each query and key, a vector whose lanes add up to their score in the head at `column`.
  template <int Q, bool kRelative>
  SUT_INLINE void score_head(int first_query, size_t column, const T* const* keys,
                             const T* const* ahead, const float* const* relative,
                             Vec* totals) const {
    const size_t offset = column / kValuesIn<T>;
    const float* queries[Q];
    const T* heads[kScoredKeys];
    SUT_UNROLLED_FOR (int q = 0; q < Q; ++q)
      queries[q] = opaque(job_.queries[first_query + q] + column);
    SUT_UNROLLED_FOR (int j = 0; j < kScoredKeys; ++j) heads[j] = opaque(keys[j] + offset);
    SUT_UNROLLED_FOR (int pass = 0; pass < kScoreLanes / kLanes; ++pass) {
      Vec sums[Q * kScoredKeys] = {};
      const auto add = [&](size_t i, int lanes) __attribute__((always_inline)) {
        Vec query[Q];
        SUT_UNROLLED_FOR (int q = 0; q < Q; ++q) query[q] = pinned(load(queries[q] + i, lanes));
        SUT_UNROLLED_FOR (int j = 0; j < kScoredKeys; ++j) {
          fetch_values(ahead[j] + offset, i);
          Vec key = load_values(heads[j], i, lanes);
          if (kRelative) key += load(relative[j] + column + i, lanes);
          SUT_UNROLLED_FOR (int q = 0; q < Q; ++q) {
            Vec& sum = sums[q * kScoredKeys + j];
            sum = pinned(fma(query[q], key, sum));
          }
        }
      };
      int i = pass * kLanes;
      for (; i + kLanes <= head_width(); i += kScoreLanes) add(i, kLanes);
      if (i < head_width()) add(i, head_width() - i);
      SUT_UNROLLED_FOR (int k = 0; k < Q * kScoredKeys; ++k)
        totals[k] = pass ? totals[k] + sums[k] : sums[k];
    }
  }

  // Turns a group's scores into weights.
  SUT_INLINE void soften(float* scores) const {
    const Ints padding = lane_numbers() % kTileKeys >= job_.keys - (tiles_ - 1) * kTileKeys;
    for (int part = 0; part < kTileParts; ++part) {
      float *const x = scores + part * kLanes, *const last = x + (tiles_ - 1) * kTile;
      Vec peak = select(padding, splat(-kInfinity), load(last)), total{};
      store(last, peak);
      for (const float* at = x; at < last; at += kTile) peak = max(load(at), peak);
      peak = join_keys(peak, [](Vec a, Vec b) { return max(a, b); });
      for (float* at = x; at <= last; at += kTile) {
        const Vec weights = exp(load(at) - peak);
        store(at, weights);
        total += weights;
      }
      store(last + kTile, 1.0f / join_keys(total, [](Vec a, Vec b) { return a + b; }));
    }
  }

  SUT_INLINE void shape(float* weights, int head, int q) const {
    const float* shares = job_.shaping + 3 * head;
    float& normaliser = weights[tiles_ * kTile];
    const float factor = shares[1] * normaliser, uniform = shares[2] / job_.keys;
    for (int j = 0; j < job_.keys; ++j) weights[place(j)] = factor * weights[place(j)] - uniform;
    weights[place(position(q))] += shares[0];
    normaliser = 1;
  }

  template <int Q>
  __attribute__((noinline)) void mix(int first_query) const {
    // One query does so little with a value that it must read memory nearly in order.
    constexpr int kKeys = Q == 1 ? 16 : 32;
    // The registers take several heads only if one does not fill them.
    constexpr int H = kHeadWidth >= kMixedVectors * kLanes ? 1 : kStreams / Q;
    constexpr int V = kMixedVectors / (H * Q);
    const T* values[kKeys + kKeysAhead];
    for (int first = 0; first < job_.keys; first += kKeys) {
      const int count = job_.keys - first < kKeys ? job_.keys - first : kKeys;
      for (int j = 0; j < count + lead_; ++j) values[j] = values_or_next(first + j);
      for (int head = 0; head < job_.heads; head += H) {
        int i = 0;
        for (; i + V * kLanes <= head_width(); i += V * kLanes)
          mix_columns<Q, H, V>(values, first, count, first_query, head, i, kLanes);
        for_vectors(head_width() - i, [&](int at, int lanes) {
          mix_columns<Q, H, 1>(values, first, count, first_query, head, i + at, lanes);
        });
      }
    }
  }

  // Adds `count` values, those of the keys from `first` on, to V vectors of each query's result
  // in H heads. These start at column `i` of their heads, and each has `lanes`.
  template <int Q, int H, int V>
  SUT_INLINE void mix_columns(const T* const* values, int first, int count, int first_query,
                              int first_head, size_t i, int lanes) const {
    constexpr int S = H * Q;  // streams
    const float* const weights = group<Q>(first_head) + first_head * Q % kStreams * kTileKeys;
    size_t offsets[H];
    float* results[S];
    Vec sums[S][V];
    SUT_UNROLLED_FOR (int s = 0; s < S; ++s) {
      const size_t column = clamp_head(first_head + s / Q) * head_width();
      offsets[s / Q] = column / kValuesIn<T>;
      results[s] = job_.results[first_query + s % Q] + column + i;
      SUT_UNROLLED_FOR (int v = 0; v < V; ++v)
        sums[s][v] = first ? load(results[s] + v * kLanes, lanes) : Vec{};
    }
    for (size_t j = 0; j < size_t(count); ++j) {
      const float* weight = weights + place(first + j);
      SUT_UNROLLED_FOR (int h = 0; h < H; ++h) {
        const T* head = opaque(values[j] + offsets[h]);
        SUT_UNROLLED_FOR (int v = 0; v < V; ++v) {
          fetch_values(values[j + lead_] + offsets[h], i + v * kLanes);
          const Vec value = load_values(head, i + v * kLanes, lanes);
          SUT_UNROLLED_FOR (int s = h * Q; s < (h + 1) * Q; ++s)
            sums[s][v] = fma(splat(weight[s * kTileKeys]), value, sums[s][v]);
        }
      }
    }
    if (first + count == job_.keys) {
      const float* normalisers = weights + tiles_ * kTile;
      SUT_UNROLLED_FOR (int s = 0; s < S; ++s)
        SUT_UNROLLED_FOR (int v = 0; v < V; ++v) sums[s][v] *= normalisers[s * kTileKeys];
    }
    SUT_UNROLLED_FOR (int s = 0; s < S; ++s)
      SUT_UNROLLED_FOR (int v = 0; v < V; ++v) store(results[s] + v * kLanes, sums[s][v], lanes);
  }

  const AttentionJob job_;
  const int width_, tiles_;
  const int lead_;  // how many keys the fetching is ahead
};

template <class T>
void attend_to(const AttentionJob& job) {
  job.head_width == kUsualHead ? Attention<T, kUsualHead>(job).run() : Attention<T, 0>(job).run();
}

void attend(const AttentionJob& job) {
  if (job.storage == Storage::kBlocks) return attend_to<Block>(job);
  job.storage == Storage::kFloat16 ? attend_to<Half>(job) : attend_to<float>(job);
}

}  // namespace
}  // namespace sut
