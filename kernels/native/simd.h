// Several floats at a time, in the vector syntax of GCC and Clang, and the functions built on them.
//
// Everything here has internal linkage and uses no library template: this header is compiled for
// more than one instruction set, and the linker must not mix the copies.
#pragma once

#include <cstdint>
#include <cstring>

#include "ops.h"

#define SUT_INLINE inline __attribute__((always_inline))
#define SUT_UNROLLED_FOR _Pragma("GCC unroll 16") for

namespace sut {
namespace {

#if defined(SUT_NEON)
constexpr int kLanes = 4, kWeightOffset = 128;
#elif defined(SUT_AVX512)
constexpr int kLanes = 16, kWeightOffset = 0;
#else
constexpr int kLanes = 8, kWeightOffset = 0;
#endif
constexpr float kInfinity = __builtin_huge_valf();
constexpr float kRounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves an integer in the low bits

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

SUT_INLINE Vec splat(float x) { return x - Vec{}; }
SUT_INLINE Vec select(Ints mask, Vec a, Vec b) { return mask ? a : b; }

SUT_INLINE Ints lane_numbers() {
  Ints lanes{};
  for (int i = 0; i < kLanes; ++i) lanes[i] = i;
  return lanes;
}

SUT_INLINE Ints first_lanes(int n) { return lane_numbers() < n; }

SUT_INLINE Vec load(const float* p) {
  Vec v;
  std::memcpy(&v, p, sizeof v);
  return v;
}

SUT_INLINE Words load_words(const char* p) {
  Words v;
  std::memcpy(&v, p, sizeof v);
  return v;
}

SUT_INLINE void store(float* p, Vec v) { std::memcpy(p, &v, sizeof v); }

}  // namespace
}  // namespace sut

// Each layer gives the float operations that differ, and these for the int8 product:
//   Bytes       a vector with 32 bits for each of kLanes columns
//   kTileRows   the rows whose sums the registers hold at once
//   store_bytes writes kSpan integers as bytes
//   repeat      the same four inputs for every column
//   dot         adds, for each column, its four inputs times its four weights
//   interleave  from four inputs' lines of kSparseInt8, makes four panels' lines of kInt8
//   dot_nibbles the same, for weights from 0 to 15 and signed inputs
//   look_up     for each byte, which is from 0 to 15, that entry of a table
//   load_shorts two weights for each column, widened to 16 bits
//   dot_shorts  adds, for each column, its two 16-bit inputs times those weights
//   pinned      the same value, which the compiler may not reorder until the registers overflow
// A layer without SUT_DOT_PRODUCTS has `multiply_pairs`, `add_shorts`, `widen` and `add_ints`.
#if defined(SUT_AVX2)
#include "isa_x86.h"
#elif defined(SUT_NEON)
#include "isa_neon.h"
#else
#include "isa_portable.h"
#endif

namespace sut {
namespace {

SUT_INLINE Vec pinned(Vec v) { return Vec(pinned(Bytes(v))); }
SUT_INLINE bool any(Ints mask) { return mask_bits(mask) != 0; }

// The first n lanes; the others are 0.
SUT_INLINE Vec load(const float* p, int n) { return n >= kLanes ? load(p) : load_part(p, n); }

SUT_INLINE Vec load(const float* p, int n, float fill) {
  return n >= kLanes ? load(p) : select(first_lanes(n), load_part(p, n), splat(fill));
}

SUT_INLINE void store(float* p, Vec v, int n) {
  if (n >= kLanes) return store(p, v);
#ifdef SUT_AVX512
  store_part(p, v, n);
#else
  for (int i = 0; i < n; ++i) p[i] = v[i];
#endif
}

SUT_INLINE Vec load(const Half* p, int n) {
  if (n >= kLanes) return load(p);
  Half padded[kLanes] = {};
  for (int i = 0; i < n; ++i) padded[i] = p[i];
  return load(padded);
}

SUT_INLINE void store(Half* p, Vec v, int n) {
  if (n >= kLanes) return store(p, v);
  Half padded[kLanes];
  store(padded, v);
  for (int i = 0; i < n; ++i) p[i] = padded[i];
}

// Calls body(offset, lanes) over n values. `lanes` is the constant kLanes but for the tail.
template <class Body>
SUT_INLINE void for_vectors(int n, Body body) {
  int i = 0;
  for (; i + kLanes <= n; i += kLanes) body(i, kLanes);
  if (i < n) body(i, n - i);
}

#ifndef SUT_AVX2
SUT_INLINE Vec load(const int8_t* p) {
  int8_t levels __attribute__((vector_size(kLanes)));
  std::memcpy(&levels, p, sizeof levels);
  return __builtin_convertvector(levels, Vec);
}

SUT_INLINE float sum(Vec v) {
  for (int half = kLanes / 2; half > 0; half /= 2)
    for (int i = 0; i < half; ++i) v[i] += v[i + half];
  return v[0];
}

SUT_INLINE float largest(Vec v) {
  float best = v[0];
  for (int i = 1; i < kLanes; ++i) best = v[i] > best ? v[i] : best;
  return best;
}
#endif

// A total over n values, where add(sums, offset, lanes) returns `sums` plus one vector's terms.
// Value i goes to running sum i % kSums, and those are then added half to half. That order does not
// depend on kLanes, so AVX2 and AVX-512 give the same bits, as `sum` after `for_vectors` would not.
template <int kSums = 32, class Add>
SUT_INLINE float total_of(int n, Add add) {
  constexpr int kVectors = kSums / kLanes;
  Vec sums[kVectors] = {};
  int i = 0;
  for (; i + kSums <= n; i += kSums)
    SUT_UNROLLED_FOR (int v = 0; v < kVectors; ++v) sums[v] = add(sums[v], i + v * kLanes, kLanes);
  SUT_UNROLLED_FOR (int v = 0; v < kVectors; ++v, i += kLanes)
    if (i < n) sums[v] = add(sums[v], i, n - i);
  SUT_UNROLLED_FOR (int half = kVectors / 2; half > 0; half /= 2)
    SUT_UNROLLED_FOR (int v = 0; v < half; ++v) sums[v] += sums[v + half];
  return sum(sums[0]);
}

// Lane i changes places with lane i ^ kApart.
template <int kApart>
SUT_INLINE Vec swapped(Vec v) {
  Vec other{};
  SUT_UNROLLED_FOR (int i = 0; i < kLanes; ++i) other[i] = v[i ^ kApart];
  return other;
}

SUT_INLINE Vec abs(Vec x) { return Vec(Ints(x) & 0x7fffffff); }

// For x <= 0, to about 2e-7 relative. Exactly 0 below -60, which keeps denormals out of later sums.
// It is 2^n * exp(r), where a minimax polynomial gives the second factor for |r| <= ln(2) / 2.
SUT_INLINE Vec exp(Vec x) {
  using Bits = uint32_t __attribute__((vector_size(sizeof(Vec))));
  const Vec rounder = splat(kRounder + 127);  // which leaves the exponent of 2^n in the low bits
  const Vec shifted = fma(x, splat(1.44269504f), rounder);
  const Vec r = fma(shifted - rounder, splat(-0.693147181f), x);
  Vec series = splat(0.00829031325f);
  series = fma(series, r, splat(0.0418979856f));
  series = fma(series, r, splat(0.166676366f));
  series = fma(series, r, splat(0.499991491f));
  series = fma(series, r, splat(0.999999707f));
  series = fma(series, r, splat(1.0f));
  return select(x < -60.0f, Vec{}, series * Vec(Bits(shifted) << 23));
}

SUT_INLINE Vec tanh(Vec x) {
  const Vec decay = exp(abs(x) * -2.0f);
  return Vec(Ints((1.0f - decay) / (1.0f + decay)) | (Ints(x) & INT32_MIN));
}

SUT_INLINE Vec sigmoid(Vec x) {
  const Vec decay = exp(-abs(x));
  return select(x < 0.0f, decay, splat(1.0f)) / (1.0f + decay);
}

SUT_INLINE Vec swish(Vec x) { return x * sigmoid(x); }

// GELU's approximation by tanh, where (1 + tanh(u)) / 2 is sigmoid(2u).
SUT_INLINE Vec gelu_tanh(Vec x) {
  return x * sigmoid(1.59576912f * x * fma(x * x, splat(0.044715f), splat(1.0f)));
}

// x * Phi(x), with erfc from Abramowitz and Stegun 7.1.26 (to 1.5e-7).
SUT_INLINE Vec gelu(Vec x) {
  const Vec z = abs(x) * 0.70710678f;
  const Vec t = 1.0f / fma(z, splat(0.3275911f), splat(1.0f));
  Vec series = splat(1.061405429f);
  series = fma(series, t, splat(-1.453152027f));
  series = fma(series, t, splat(1.421413741f));
  series = fma(series, t, splat(-0.284496736f));
  series = fma(series, t, splat(0.254829592f));
  const Vec tail = 0.5f * t * series * exp(-z * z);
  return x * select(x < 0.0f, tail, 1.0f - tail);
}

}  // namespace
}  // namespace sut
