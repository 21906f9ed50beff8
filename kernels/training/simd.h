// Vectors of floats, for AVX-512 or AVX2, and the functions built on them.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cstdint>

#define SUT_INLINE inline __attribute__((always_inline))
#define SUT_UNROLLED_FOR _Pragma("GCC unroll 16") for

namespace sut::training {

#ifdef __AVX512F__
constexpr int kLanes = 16;
#else
constexpr int kLanes = 8;
#endif
constexpr float kInfinity = __builtin_huge_valf();

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

SUT_INLINE Vec splat(float x) { return x - Vec{}; }

// `load` and `store` touch only the first n floats, and the other lanes are loaded as 0.
#ifdef __AVX512F__
SUT_INLINE Ints lanes() { return Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}; }
SUT_INLINE __mmask16 first(int n) { return n >= kLanes ? 0xffff : (1 << n) - 1; }
SUT_INLINE Vec load(const float* p) { return _mm512_loadu_ps(p); }
SUT_INLINE Vec load(const float* p, int n) { return _mm512_maskz_loadu_ps(first(n), p); }
SUT_INLINE void store(float* p, Vec v) { _mm512_storeu_ps(p, v); }
SUT_INLINE void store_part(float* p, Vec v, int n) { _mm512_mask_storeu_ps(p, first(n), v); }
#else
SUT_INLINE Ints lanes() { return Ints{0, 1, 2, 3, 4, 5, 6, 7}; }
SUT_INLINE __m256i first(int n) { return __m256i(lanes() < n); }
SUT_INLINE Vec load(const float* p) { return _mm256_loadu_ps(p); }
SUT_INLINE Vec load(const float* p, int n) { return _mm256_maskload_ps(p, first(n)); }
SUT_INLINE void store(float* p, Vec v) { _mm256_storeu_ps(p, v); }
SUT_INLINE void store_part(float* p, Vec v, int n) { _mm256_maskstore_ps(p, first(n), v); }
#endif

SUT_INLINE void store(float* p, Vec v, int n) { n >= kLanes ? store(p, v) : store_part(p, v, n); }
SUT_INLINE void add_to(float* p, Vec v, int n) { store(p, load(p, n) + v, n); }

constexpr int padded(int n) { return (n + kLanes - 1) / kLanes * kLanes; }

// Calls body(offset, lanes) over n values. `lanes` is the constant kLanes but for the tail.
template <class Body>
SUT_INLINE void for_vectors(int n, Body body) {
  int i = 0;
  for (; i + kLanes <= n; i += kLanes) body(i, kLanes);
  if (i < n) body(i, n - i);
}

// Folds the lanes in halves, so that every lane ends with the result.
template <class Join>
SUT_INLINE Vec folded(Vec v, Join join) {
  SUT_UNROLLED_FOR(int half = kLanes / 2; half > 0; half /= 2)
    v = join(v, __builtin_shuffle(v, lanes() ^ half));
  return v;
}

SUT_INLINE Vec max(Vec a, Vec b) { return a > b ? a : b; }
SUT_INLINE float sum(Vec v) { return folded(v, [](Vec a, Vec b) { return a + b; })[0]; }
SUT_INLINE float largest(Vec v) { return folded(v, [](Vec a, Vec b) { return max(a, b); })[0]; }

// For x <= 0, to about 1e-7 relative. Exactly 0 below -60, which keeps denormals out of later sums.
SUT_INLINE Vec exp(Vec x) {
  constexpr float kRounder = 12582912.0f;  // 1.5 * 2^23: adding it rounds to an integer
  const Vec shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const Vec r = x - n * 0.693145752f - n * 1.42860677e-6f;  // ln 2, in two parts
  Vec series = splat(1.0f / 720);
  for (float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) series = series * r + term;
  return x < -60.0f ? Vec{} : series * Vec((Ints(shifted) + 127) << 23);
}

}  // namespace sut::training
