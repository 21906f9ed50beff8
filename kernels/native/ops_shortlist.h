// Picks the best of a preview's estimates. Part of ops.cpp.
//
// Which tokens those are cannot be predicted, so the loops that list them have no branch on it.
#pragma once

#include "ops.h"
#include "ops_rows.h"
#include "simd.h"

namespace sut {
namespace {

// Fewer than the wanted number of values reach `high`. That many reach `low`, or all finite ones.
struct Cut {
  float low, high;
};

// The two are as close as these many halvings bring them. `n` is a multiple of 4 * kLanes.
SUT_INLINE Cut cut_for(const float* x, int n, int wanted, float peak, int halvings) {
  constexpr float kUsualReach = 128, kBelowAnyHalf = -65536;
  const auto is_reached = [&](float least) {
    Ints counts[kUnroll] = {};
    for (int i = 0; i < n; i += kUnroll * kLanes)
      SUT_UNROLLED_FOR (int k = 0; k < kUnroll; ++k)
        counts[k] = load(x + i + k * kLanes) >= least ? counts[k] + 1 : counts[k];
    const Ints count = counts[0] + counts[1] + counts[2] + counts[3];
    return sum(__builtin_convertvector(count, Vec)) >= wanted;
  };
  Cut cut{peak - kUsualReach, peak + 1};
  if (!is_reached(cut.low)) cut = {kBelowAnyHalf, cut.low}, halvings += 10;
  while (halvings--) {
    const float middle = (cut.low + cut.high) / 2;
    const bool reached = is_reached(middle);
    cut = {reached ? middle : cut.low, reached ? cut.high : middle};
  }
  return cut;
}

// To about 3%, and right on average: the bits of a float are nearly its logarithm. For x <= 0.
SUT_INLINE Vec rough_exp(Vec x) {
  const Vec bits =
      fma(max(x, splat(-60)), splat(0x1p23f * 1.44269504f), splat(0x1p23f * 126.9427f));
  return Vec(__builtin_convertvector(bits, Ints));
}

// Lays x out in kShortlistFold rows, and finds each column's maximum. Returns the largest of all.
SUT_INLINE float fold(const Half* x, int columns, float* maxima) {
  Vec peaks = splat(-kInfinity);
  for (int i = 0; i < columns; i += 2 * kLanes) {
    Vec a = load(x + i), b = load(x + i + kLanes);
    SUT_UNROLLED_FOR (int row = 1; row < kShortlistFold; ++row)
      a = max(a, load(x + row * columns + i)), b = max(b, load(x + row * columns + i + kLanes));
    store(maxima + i, a), store(maxima + i + kLanes, b);
    peaks = max(peaks, max(a, b));
  }
  return largest(peaks);
}

// Lists the values that reach `least`, and estimates the sum of exp(value - least) over the others.
SUT_INLINE int list_from(const Half* x, int n, float least, int32_t* masks, int32_t* ids,
                         float& rest) {
  rest = total_of<64>(n, [&](Vec sums, unsigned i, int) {
    const Vec v = load(x + i) - least;
    const Ints listed = v >= 0;
    masks[i / kLanes] = mask_bits(listed);
    return select(listed, sums, sums + rough_exp(v));
  });
  int32_t* const hits = masks + n / kLanes;
  int found = 0;
  for (int at = 0, end = list_nonzero(masks, n / kLanes, hits); at < end; ++at)
    found += list_lanes(hits[at] * kLanes, masks[hits[at]], ids + found);
  return found;
}

Shortlist shortlist(const Half* x, int n, int wanted, float* scratch, int32_t* ids) {
  // If `wanted` of the columns' maxima reach a value, so do that many of x, and few more.
  const float peak = fold(x, n / kShortlistFold, scratch);
  const float least = cut_for(scratch, n / kShortlistFold, wanted, peak, 10).low;
  float rest;
  const int found = list_from(x, n, least, ids + n, ids, rest);
  if (found <= wanted) return {found, least + __builtin_logf(rest)};

  constexpr int kStep = kUnroll * kLanes;
  const int padded = (found + kStep - 1) / kStep * kStep;
  for (int i = 0; i < padded; i += kLanes) {
    Half listed[kLanes];
    for (int k = 0; k < kLanes; ++k) listed[k] = i + k < found ? x[ids[i + k]] : kHalfMinusInfinity;
    store(scratch + i, load(listed));
  }
  const Cut cut = cut_for(scratch, padded, wanted, peak, 16);
  // Those between the cut's two ends are as good as tied, and the first of them fill the list.
  int room = wanted, kept = 0;
  for (int i = 0; i < found; ++i) room -= scratch[i] >= cut.high;
  for (int i = 0; i < found; ++i) {
    const bool is_above = scratch[i] >= cut.high,
               fills = !is_above & (scratch[i] >= cut.low) & (room > 0);
    ids[kept] = ids[i];
    kept += is_above | fills, room -= fills;
    scratch[i] = is_above | fills ? -kInfinity : scratch[i];
  }
  rest = rest * exp(splat(least - cut.high))[0] + sum_exp(scratch, found, cut.high, 1, nullptr);
  return {kept, cut.high + __builtin_logf(rest)};
}

}  // namespace
}  // namespace sut
