// Eight floats at a time, in the vector syntax of GCC and Clang, and the functions built on them.
//
// Everything here has internal linkage and uses no library template: this header is compiled for
// more than one instruction set, and the linker must not mix the copies.
#pragma once

#include <cstdint>
#include <cstring>

#include "ops.h"

#ifdef SUT_AVX2
#include <immintrin.h>
#endif

#define SUT_INLINE inline __attribute__((always_inline))

namespace sut {
namespace {

constexpr int kLanes = 8;
constexpr float kInfinity = __builtin_huge_valf();

using Vec = float __attribute__((vector_size(32)));
using Shorts = int16_t __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));

SUT_INLINE Vec splat(float x) { return Vec{x, x, x, x, x, x, x, x}; }
SUT_INLINE Vec select(Ints mask, Vec a, Vec b) { return Vec((mask & Ints(a)) | (~mask & Ints(b))); }
SUT_INLINE Ints first_lanes(int n) { return Ints{0, 1, 2, 3, 4, 5, 6, 7} < n; }

SUT_INLINE Vec load(const float* p) {
  Vec v;
  std::memcpy(&v, p, sizeof v);
  return v;
}

SUT_INLINE void store(float* p, Vec v) { std::memcpy(p, &v, sizeof v); }

#ifdef SUT_AVX2

SUT_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
SUT_INLINE Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
SUT_INLINE Vec min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
SUT_INLINE bool any(Ints mask) { return _mm256_movemask_ps(Vec(mask)) != 0; }
SUT_INLINE Vec load_part(const float* p, int n) {
  return _mm256_maskload_ps(p, __m256i(first_lanes(n)));
}

SUT_INLINE Vec load(const Half* p) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)));
}

SUT_INLINE void store(Half* p, Vec v) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(p), _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

// The lanes of the result are the sums of v[0] to v[7].
SUT_INLINE Vec sum_each(const Vec* v) {
  const Vec low = _mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3]));
  const Vec high = _mm256_hadd_ps(_mm256_hadd_ps(v[4], v[5]), _mm256_hadd_ps(v[6], v[7]));
  return _mm256_permute2f128_ps(low, high, 0x20) + _mm256_permute2f128_ps(low, high, 0x31);
}

SUT_INLINE void store_bytes(uint8_t* p, Ints v) {
  const __m128i words =
      _mm_packs_epi32(_mm256_castsi256_si128(__m256i(v)), _mm256_extracti128_si256(__m256i(v), 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(p), _mm_packus_epi16(words, words));
}

// For each of 8 columns, its 4 weights times the same 4 bytes, as two sums of two.
SUT_INLINE Shorts multiply_bytes(const uint8_t* bytes, const int8_t* weights) {
  int32_t four;
  std::memcpy(&four, bytes, sizeof four);
  const __m256i columns = _mm256_load_si256(reinterpret_cast<const __m256i*>(weights));
  return Shorts(_mm256_maddubs_epi16(_mm256_set1_epi32(four), columns));
}

SUT_INLINE Ints add_pairs(Shorts v) {
  return Ints(_mm256_madd_epi16(__m256i(v), _mm256_set1_epi16(1)));
}

// Stops the compiler from reordering sums until they no longer fit in registers.
SUT_INLINE void pin(Shorts& v) { asm("" : "+x"(v)); }

#else

SUT_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
SUT_INLINE Vec max(Vec a, Vec b) { return select(a > b, a, b); }
SUT_INLINE Vec min(Vec a, Vec b) { return select(a < b, a, b); }
SUT_INLINE bool any(Ints m) { return (m[0] | m[1] | m[2] | m[3] | m[4] | m[5] | m[6] | m[7]) != 0; }

SUT_INLINE Vec load_part(const float* p, int n) {
  Vec v{};
  for (int i = 0; i < n; ++i) v[i] = p[i];
  return v;
}

// A float16's exponent is 112 less than that of the same float32, and its fraction 13 bits shorter.
SUT_INLINE Vec load(const Half* p) {
  const Ints bits{p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]}, size = bits & 0x7fff;
  const Vec normal = Vec(((size << 13) + (112 << 23)) | ((size >= 0x7c00) & 0x7f800000));
  const Vec subnormal = __builtin_convertvector(size, Vec) * 0x1p-24f;
  return Vec(Ints(select(size < 0x400, subnormal, normal)) | ((bits > 0x7fff) & INT32_MIN));
}

// Rounds to the nearest, and ties to even.
SUT_INLINE void store(Half* p, Vec v) {
  const Ints size = Ints(v) & 0x7fffffff;
  const Ints normal = (size - (112 << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
  const Ints subnormal = Ints(Vec(size) + 0.5f) - Ints(splat(0.5f));  // the sum rounds to 2^-24
  for (int i = 0; i < kLanes; ++i) {
    const float x = Vec(size)[i];
    const int bits = x != x         ? 0x7e00
                     : x >= 65520   ? 0x7c00
                     : x < 0x1p-14f ? subnormal[i]
                                    : normal[i];
    p[i] = Half(bits | (Ints(v)[i] < 0 ? 0x8000 : 0));
  }
}

SUT_INLINE Vec sum_each(const Vec* v) {
  Vec sums{};
  for (int i = 0; i < kLanes; ++i)
    for (int lane = 0; lane < kLanes; ++lane) sums[i] += v[i][lane];
  return sums;
}

SUT_INLINE void store_bytes(uint8_t* p, Ints v) {
  for (int i = 0; i < kLanes; ++i) p[i] = uint8_t(v[i] < 0 ? 0 : v[i] > 255 ? 255 : v[i]);
}

SUT_INLINE Shorts multiply_bytes(const uint8_t* bytes, const int8_t* weights) {
  Shorts sums{};
  for (int i = 0; i < 4 * kLanes; i += 2)
    sums[i / 2] = int16_t(bytes[i % 4] * weights[i] + bytes[i % 4 + 1] * weights[i + 1]);
  return sums;
}

SUT_INLINE Ints add_pairs(Shorts v) {
  Ints sums{};
  for (int i = 0; i < kLanes; ++i) sums[i] = v[2 * i] + v[2 * i + 1];
  return sums;
}

SUT_INLINE void pin(Shorts&) {}

#endif

// The first n lanes; the others are 0.
SUT_INLINE Vec load(const float* p, int n) { return n >= kLanes ? load(p) : load_part(p, n); }

SUT_INLINE Vec load(const float* p, int n, float fill) {
  return n >= kLanes ? load(p) : select(first_lanes(n), load_part(p, n), splat(fill));
}

SUT_INLINE void store(float* p, Vec v, int n) {
  if (n >= kLanes) return store(p, v);
  for (int i = 0; i < n; ++i) p[i] = v[i];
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

SUT_INLINE float sum(Vec v) {
  return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
}

SUT_INLINE float largest(Vec v) {
  float best = v[0];
  for (int i = 1; i < kLanes; ++i) best = v[i] > best ? v[i] : best;
  return best;
}

SUT_INLINE Vec abs(Vec x) { return Vec(Ints(x) & 0x7fffffff); }

// For x <= 0, to about 1e-7 relative. Exactly 0 below -60, which keeps denormals out of later sums.
SUT_INLINE Vec exp(Vec x) {
  const Vec rounder =
      splat(12582912.0f);  // 1.5 * 2^23: adding it leaves an integer in the low bits
  const Vec shifted = fma(x, splat(1.44269504f), rounder);
  const Vec n = shifted - rounder;
  const Vec r = fma(n, splat(-1.42860677e-6f), fma(n, splat(-0.693145752f), x));  // ln 2, in two
  Vec series = splat(1.0f / 720);
  series = fma(series, r, splat(1.0f / 120));
  series = fma(series, r, splat(1.0f / 24));
  series = fma(series, r, splat(1.0f / 6));
  series = fma(series, r, splat(0.5f));
  series = fma(series, r, splat(1.0f));
  series = fma(series, r, splat(1.0f));
  const Vec power = Vec(((Ints(shifted) + 127) & 0xff) << 23);
  return select(x < -60.0f, Vec{}, series * power);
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
