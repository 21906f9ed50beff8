// The layer for x86-64. Part of simd.h.
//
// Floats are AVX2's in every variant, so all of them give the same bits. Only the int8 product
// differs: SUT_AVX512 doubles its width, and SUT_VNNI gives it an instruction for dot products.
#pragma once

#include <immintrin.h>

namespace sut {
namespace {

SUT_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
SUT_INLINE Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
SUT_INLINE Vec min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
SUT_INLINE int mask_bits(Ints mask) { return _mm256_movemask_ps(Vec(mask)); }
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

SUT_INLINE void transpose(Vec* v) {
  Vec pairs[8], fours[8];
  SUT_UNROLLED_FOR (int i = 0; i < 8; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(v[i], v[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_ps(v[i], v[i + 1]);
  }
  SUT_UNROLLED_FOR (int i = 0; i < 8; i += 2) {
    const int from = i / 4 * 4 + i / 2 % 2;
    fours[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
    fours[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
  }
  SUT_UNROLLED_FOR (int i = 0; i < 4; ++i) {
    v[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
    v[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
  }
}

SUT_INLINE void store_bytes(uint8_t* p, Ints a, Ints b) {
  const __m256i shorts = _mm256_permute4x64_epi64(_mm256_packs_epi32(__m256i(a), __m256i(b)), 0xd8);
  _mm_storeu_si128(
      reinterpret_cast<__m128i*>(p),
      _mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1)));
}

#ifdef SUT_AVX512
using Bytes = __m512i;
#define SUT_WIDE(name) _mm512_##name
#else
using Bytes = __m256i;
#define SUT_WIDE(name) _mm256_##name
#endif

SUT_INLINE Bytes repeat(int32_t four_bytes) { return SUT_WIDE(set1_epi32)(four_bytes); }

SUT_INLINE Bytes load_shorts(const char* p) {
#ifdef SUT_AVX512
  return _mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p)));
#else
  return _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)));
#endif
}

SUT_INLINE Bytes dot_shorts(Bytes sums, Bytes inputs, Bytes weights) {
#if !defined(SUT_VNNI)
  return SUT_WIDE(add_epi32)(sums, SUT_WIDE(madd_epi16)(inputs, weights));
#elif defined(SUT_AVX512)
  return _mm512_dpwssd_epi32(sums, inputs, weights);
#else
  return _mm256_dpwssd_avx_epi32(sums, inputs, weights);
#endif
}

#ifdef SUT_VNNI

#define SUT_DOT_PRODUCTS
constexpr int kTileRows = sizeof(Bytes) == 64 ? 8 : 6;

SUT_INLINE Bytes dot(Bytes sums, Bytes inputs, Bytes weights) {
#ifdef SUT_AVX512
  return _mm512_dpbusd_epi32(sums, inputs, weights);
#else
  return _mm256_dpbusd_avx_epi32(sums, inputs, weights);
#endif
}

#else

constexpr int kTileRows = sizeof(Bytes) == 64 ? 8 : 5;  // their 16-bit sums fill the registers

SUT_INLINE Bytes multiply_pairs(Bytes inputs, Bytes weights) {
  return SUT_WIDE(maddubs_epi16)(inputs, weights);
}

SUT_INLINE Bytes add_shorts(Bytes a, Bytes b) { return SUT_WIDE(add_epi16)(a, b); }

SUT_INLINE Bytes add_ints(Bytes a, Bytes b) { return SUT_WIDE(add_epi32)(a, b); }

// Adds each two 16-bit neighbours into 32 bits.
SUT_INLINE Bytes widen(Bytes shorts) {
  return SUT_WIDE(madd_epi16)(shorts, SUT_WIDE(set1_epi16)(1));
}

#endif

SUT_INLINE Bytes pinned(Bytes v) {
#if defined(__AVX512F__) || !defined(SUT_AVX512)  // which tests also build, on emulated intrinsics
  asm volatile("" : "+v"(v));
#endif
  return v;
}

}  // namespace
}  // namespace sut
