// Operations on one row. Part of ops.cpp.
#pragma once

#include "ops.h"
#include "simd.h"

namespace sut {
namespace {

constexpr int kUnroll = 4;  // independent chains, for loops that would wait on one

Operand quantise(const float* x, int n, uint8_t* bytes) {
  Vec highs = splat(x[0]), lows = highs, totals{};
  int done = 0;
  for (; done + kUnroll * kLanes <= n; done += kUnroll * kLanes) {
    const float* at = x + done;
    const Vec a = load(at), b = load(at + kLanes), c = load(at + 2 * kLanes),
              d = load(at + 3 * kLanes);
    highs = max(highs, max(max(a, b), max(c, d))), lows = min(lows, min(min(a, b), min(c, d)));
    totals += (a + b) + (c + d);
  }
  for_vectors(n - done, [&](int i, int lanes) {
    const Vec v = load(x + done + i, lanes, x[0]);
    highs = max(highs, v), lows = min(lows, v), totals += v;
  });
  const float low = -largest(-lows), range = largest(highs) - low;
  const Vec factor = splat(range > 1e-30f ? 255.0f / range : 0.0f);
  const auto write_span = [&](int first, int count) {
    Ints levels[kSpan / kLanes];
    SUT_UNROLLED_FOR (int i = 0; i < kSpan; i += kLanes) {
      const Vec above = load(x + first + i, count - i, low) - low;
      levels[i / kLanes] = __builtin_convertvector(fma(above, factor, splat(0.5f)), Ints);
    }
    store_bytes(bytes + first, levels);
  };
  int i = 0;
  for (; i + kSpan <= n; i += kSpan) write_span(i, kSpan);
  if (i < n) write_span(i, n - i);
  // The offset is NaN if any input is not finite, which bytes could not show.
  Operand row{bytes, range / 255.0f, low + sum(totals * 0.0f)};
  if (kWeightOffset)
    for (i = 0; i < n; ++i) row.byte_sum += bytes[i];
  return row;
}

Operand quantise_w8a16(const float* x, int n, uint8_t* bytes) {
  using Shorts = int16_t __attribute__((vector_size(2 * kLanes)));
  Vec highs{};
  const float total = total_of(n, [&](Vec sums, int i, int lanes) {
    const Vec size = abs(load(x + i, lanes));
    highs = max(highs, size);
    return sums + size;
  });
  // The second bound keeps a whole column's sum within 32 bits.
  const float by_size = largest(highs) / 32000, by_sum = total / 1.6e7f;
  const float scale = by_size > by_sum ? by_size : by_sum;
  const Vec factor = splat(scale > 1e-30f ? 1 / scale : 0), rounder = splat(kRounder);
  for (int i = 0; i < n || i % kSpan; i += kLanes) {
    const Ints levels = Ints(fma(load(x + i, n - i), factor, rounder)) - Ints(rounder);
    const Shorts shorts = __builtin_convertvector(levels, Shorts);
    std::memcpy(bytes + 2 * i, &shorts, sizeof shorts);
  }
  return {bytes, scale, total * 0.0f};  // NaN if any is not finite
}

// For each mask of eight lanes, the numbers of those that are set.
struct SetLanes {
  static constexpr int kBits = 8;
  int32_t numbers[1 << kBits][kBits] = {};

  constexpr SetLanes() {
    for (int mask = 0; mask < 1 << kBits; ++mask)
      for (int lane = 0, count = 0; lane < kBits; ++lane)
        if (mask >> lane & 1) numbers[mask][count++] = lane;
  }
};

// Lists `first` plus the number of each lane that is set, and returns how many those are. It may
// write as many as `lanes`.
SUT_INLINE int list_lanes(int first, int bits, int32_t* __restrict out, int lanes = kLanes) {
#ifdef SUT_AVX512
  if (lanes == kLanes) {
    // The form that zeroes the other lanes is slower: on Zen, each waits for the one before.
    const Bytes all = Bytes(lane_numbers() + first),
                listed = _mm512_mask_compress_epi32(all, bits, all);
    std::memcpy(out, &listed, sizeof listed);
    return __builtin_popcount(bits);
  }
#endif
  static constexpr SetLanes kSet;
  int found = 0;
  SUT_UNROLLED_FOR (int part = 0; part < kLanes; part += kSet.kBits) {
    const uint8_t mask = bits >> part;
    for (int k = 0; k < kSet.kBits && part + k < lanes; ++k)
      out[found + k] = first + part + kSet.numbers[mask][k];
    found += __builtin_popcount(mask);
  }
  return found;
}

// Lists the places of those of n 32-bit words that are not 0, and returns how many they are.
SUT_INLINE int list_nonzero(const void* words, int n, int32_t* out) {
  int found = 0;
  for_vectors(n, [&](int i, int lanes) {
    const Ints some = Ints(load(static_cast<const float*>(words) + i, lanes));
    found += list_lanes(i, mask_bits(some != 0), out + found, lanes);
  });
  return found;
}

Operand list_inputs(const float* x, int n, int32_t* lines) {
  Operand row{x};
  row.lines = lines, row.line_count = list_nonzero(x, n, lines);
  return row;
}

void normalise(const float* x, const float* weight, const float* bias, float epsilon, int n,
               float* out) {
  constexpr int kSums = 64;  // The loops do so little that they would wait on fewer.
  const auto add = [&](Vec sums, int i, int lanes) { return sums + load(x + i, lanes); };
  const float share = 1.0f / n, mean = bias ? total_of<kSums>(n, add) * share : 0;
  const float squares = total_of<kSums>(n, [&](Vec sums, int i, int lanes) {
    const Vec centred = load(x + i, lanes, mean) - mean;
    return fma(centred, centred, sums);
  });
  const float factor = 1.0f / __builtin_sqrtf(squares * share + epsilon);
  for_vectors(n, [&](int i, int lanes) {
    const Vec normal = (load(x + i, lanes) - mean) * factor;
    store(out + i, fma(normal, load(weight + i, lanes), bias ? load(bias + i, lanes) : Vec{}),
          lanes);
  });
}

void add_scaled(const float* base, float factor, const float* x, int n, float* out) {
  for_vectors(n, [&](int i, int lanes) {
    store(out + i, fma(splat(factor), load(x + i, lanes), load(base + i, lanes)), lanes);
  });
}

void multiply(float* x, const float* factors, int n) {
  for_vectors(n, [&](int i, int lanes) {
    store(x + i, load(x + i, lanes) * load(factors + i, lanes), lanes);
  });
}

void rotate(float* x, const float* rope, int n) {
  const int half = n / 2;
  for_vectors(half, [&](int i, int lanes) {
    const Vec first = load(x + i, lanes), second = load(x + half + i, lanes);
    const Vec cos = load(rope + i, lanes), sin = load(rope + half + i, lanes);
    store(x + i, first * cos - second * sin, lanes);
    store(x + half + i, second * cos + first * sin, lanes);
  });
}

SUT_INLINE void store_block(const float* x, Block& block) {
  Vec highs = abs(load(x));
  for (int i = kLanes; i < kBlockValues; i += kLanes) highs = max(highs, abs(load(x + i)));
  const float peak = largest(highs);
  const Vec factor = splat(peak > 1e-30f ? 127 / peak : 0);
  for (int first = 0; first < kBlockValues; first += kSpan) {
    Ints levels[kSpan / kLanes];
    for (int i = 0; i < kSpan; i += kLanes)
      levels[i / kLanes] = Ints(fma(load(x + first + i), factor, splat(kRounder))) & 0xff;
    store_bytes(reinterpret_cast<uint8_t*>(block.levels + first), levels);
  }
  block.scale = peak * (1.0f / 127);
}

void store_row(const float* x, int n, Storage storage, void* out) {
  if (storage == Storage::kFloat32) {
    std::memcpy(out, x, n * sizeof(float));
  } else if (storage == Storage::kFloat16) {
    Half* halves = static_cast<Half*>(out);
    for_vectors(n, [&](int i, int lanes) { store(halves + i, load(x + i, lanes), lanes); });
  } else {
    for (int i = 0; i < n / kBlockValues; ++i)
      store_block(x + i * kBlockValues, static_cast<Block*>(out)[i]);
  }
}

void from_half(const Half* x, int n, float* out) {
  for_vectors(n, [&](int i, int lanes) { store(out + i, load(x + i, lanes), lanes); });
}

SUT_INLINE float max_of(const float* x, int n) {
  Vec best[kUnroll];
  for (Vec& v : best) v = splat(-kInfinity);
  int i = 0;
  for (; i + kUnroll * kLanes <= n; i += kUnroll * kLanes)
    for (int k = 0; k < kUnroll; ++k) best[k] = max(load(x + i + k * kLanes), best[k]);
  Vec all = max(max(best[0], best[1]), max(best[2], best[3]));
  for_vectors(n - i,
              [&](int at, int lanes) { all = max(load(x + i + at, lanes, -kInfinity), all); });
  return largest(all);
}

int find_within(const float* x, int n, float low, float high) {
  const auto within = [&](int i) { return (load(x + i) >= low) & (load(x + i) <= high); };
  int i = 0;
  while (i + 2 * kLanes <= n && !any(within(i) | within(i + kLanes))) i += 2 * kLanes;
  for (; i + kLanes <= n; i += kLanes)
    if (const int lanes = mask_bits(within(i))) return i + __builtin_ctz(lanes);
  while (i < n && !(x[i] >= low && x[i] <= high)) ++i;
  return i;
}

int arg_max(const float* x, int n) {
  const int first = find_within(x, n, max_of(x, n), kInfinity);
  return first < n ? first : 0;
}

float sum_exp(const float* x, int n, float shift, float factor, float* out) {
  return total_of(n, [&](Vec sums, int i, int lanes) {
    const Vec terms = exp((load(x + i, lanes, -kInfinity) - shift) * factor);
    if (out) store(out + i, terms, lanes);
    return sums + terms;
  });
}

float keep_from(const float* x, int n, float least, float* weights) {
  return total_of(n, [&](Vec sums, int i, int lanes) {
    const Vec kept = select(load(x + i, lanes) < least, Vec{}, load(weights + i, lanes));
    store(weights + i, kept, lanes);
    return sums + kept;
  });
}

double sum_from(const float* x, int n, float least) {
  constexpr int kBlock = 512;  // values that are summed in float32
  double total = 0;
  for (int first = 0; first < n; first += kBlock) {
    total += total_of(n - first < kBlock ? n - first : kBlock, [&](Vec sums, int i, int lanes) {
      const Vec v = load(x + first + i, lanes);
      return sums + select(v >= least, v, Vec{});
    });
  }
  return total;
}

}  // namespace
}  // namespace sut
