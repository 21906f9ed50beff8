// The layer for x86-64. Part of simd.h.
//
// SUT_AVX512 doubles the width of a vector, and SUT_VNNI gives the int8 product an instruction for
// dot products. Every variant gives the same bits: where lanes are summed, the upper half is added
// to the lower again and again, so one wide vector goes just as two narrow ones do.
#pragma once

// GCC 12 warns of the undefined values that its own AVX-512 intrinsics start from.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

namespace sut {
namespace {

#ifdef SUT_AVX512
using Bytes = __m512i;
#define SUT_WIDE(name) _mm512_##name
#else
using Bytes = __m256i;
#define SUT_WIDE(name) _mm256_##name
#endif

SUT_INLINE Vec fma(Vec a, Vec b, Vec c) { return SUT_WIDE(fmadd_ps)(a, b, c); }
SUT_INLINE Vec max(Vec a, Vec b) { return SUT_WIDE(max_ps)(a, b); }
SUT_INLINE Vec min(Vec a, Vec b) { return SUT_WIDE(min_ps)(a, b); }

// A *quad* is four lanes that shuffles treat as a unit. `even_quads` and `odd_quads` list those of
// `a` and then those of `b`.
#ifdef SUT_AVX512

SUT_INLINE Vec even_quads(Vec a, Vec b) { return _mm512_shuffle_f32x4(a, b, 0x88); }
SUT_INLINE Vec odd_quads(Vec a, Vec b) { return _mm512_shuffle_f32x4(a, b, 0xdd); }

SUT_INLINE int mask_bits(Ints mask) { return _mm512_test_epi32_mask(Bytes(mask), Bytes(mask)); }
SUT_INLINE __mmask16 first_bits(int n) { return n > 0 ? (1 << n) - 1 : 0; }
SUT_INLINE Vec load_part(const float* p, int n) { return _mm512_maskz_loadu_ps(first_bits(n), p); }
SUT_INLINE void store_part(float* p, Vec v, int n) { _mm512_mask_storeu_ps(p, first_bits(n), v); }

SUT_INLINE Vec load(const Half* p) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p)));
}

SUT_INLINE Vec load(const int8_t* p) {
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(p));
  return __builtin_convertvector(Ints(_mm512_cvtepi8_epi32(bytes)), Vec);
}

SUT_INLINE void store(Half* p, Vec v) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(p), _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

SUT_INLINE void store_bytes(uint8_t* p, const Ints* levels) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(p), _mm512_cvtusepi32_epi8(Bytes(levels[0])));
}

#else

SUT_INLINE Vec even_quads(Vec a, Vec b) { return _mm256_permute2f128_ps(a, b, 0x20); }
SUT_INLINE Vec odd_quads(Vec a, Vec b) { return _mm256_permute2f128_ps(a, b, 0x31); }

SUT_INLINE int mask_bits(Ints mask) { return _mm256_movemask_ps(Vec(mask)); }
SUT_INLINE Vec load_part(const float* p, int n) {
  return _mm256_maskload_ps(p, Bytes(first_lanes(n)));
}

SUT_INLINE Vec load(const Half* p) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)));
}

SUT_INLINE Vec load(const int8_t* p) {
  const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(p));
  return __builtin_convertvector(Ints(_mm256_cvtepi8_epi32(bytes)), Vec);
}

SUT_INLINE void store(Half* p, Vec v) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(p), _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

SUT_INLINE void store_bytes(uint8_t* p, const Ints* levels) {
  const Bytes shorts =
      _mm256_permute4x64_epi64(_mm256_packs_epi32(Bytes(levels[0]), Bytes(levels[1])), 0xd8);
  _mm_storeu_si128(
      reinterpret_cast<__m128i*>(p),
      _mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1)));
}

#endif

template <class Join>
SUT_INLINE float join_lanes(Vec v, Join join) {
#ifdef SUT_AVX512
  v = join(v, _mm512_shuffle_f32x4(v, v, 0xee));
#endif
  v = join(v, odd_quads(v, v));
  v = join(v, SUT_WIDE(shuffle_ps)(v, v, 0xee));
  return join(v, SUT_WIDE(shuffle_ps)(v, v, 0x55))[0];
}

SUT_INLINE float sum(Vec v) {
  return join_lanes(v, [](Vec a, Vec b) { return a + b; });
}
SUT_INLINE float largest(Vec v) {
  return join_lanes(v, [](Vec a, Vec b) { return max(a, b); });
}

// Lane i of the result is sum(v[i]).
SUT_INLINE Vec sum_each(const Vec* v) {
  Vec quads[4];  // Quad j of quads[i] has the partial sums of v[i + 4 * j].
  SUT_UNROLLED_FOR (int i = 0; i < 4; ++i) {
#ifdef SUT_AVX512
    const auto halves = [](Vec a, Vec b) -> Vec {
      return Vec(_mm512_shuffle_f32x4(a, b, 0x44)) + Vec(_mm512_shuffle_f32x4(a, b, 0xee));
    };
    const Vec a = halves(v[i], v[i + 4]), b = halves(v[i + 8], v[i + 12]);
#else
    const Vec a = v[i], b = v[i + 4];
#endif
    quads[i] = even_quads(a, b) + odd_quads(a, b);
  }
  const auto pairs = [](Vec a, Vec b) -> Vec {
    return Vec(SUT_WIDE(shuffle_ps)(a, b, 0x44)) + Vec(SUT_WIDE(shuffle_ps)(a, b, 0xee));
  };
  const Vec low = pairs(quads[0], quads[1]), high = pairs(quads[2], quads[3]);
  return Vec(SUT_WIDE(shuffle_ps)(low, high, 0x88)) + Vec(SUT_WIDE(shuffle_ps)(low, high, 0xdd));
}

SUT_INLINE void transpose(Vec* v) {
  Vec other[kLanes];
  SUT_UNROLLED_FOR (int i = 0; i < kLanes; i += 2) {
    other[i] = SUT_WIDE(unpacklo_ps)(v[i], v[i + 1]);
    other[i + 1] = SUT_WIDE(unpackhi_ps)(v[i], v[i + 1]);
  }
  SUT_UNROLLED_FOR (int i = 0; i < kLanes; i += 2) {
    const int from = i / 4 * 4 + i / 2 % 2;
    v[i] = SUT_WIDE(shuffle_ps)(other[from], other[from + 2], 0x44);
    v[i + 1] = SUT_WIDE(shuffle_ps)(other[from], other[from + 2], 0xee);
  }
  // Each square of four by four is now transposed, and the squares have yet to change places.
  SUT_UNROLLED_FOR (int apart = 4; apart < kLanes; apart *= 2) {
    SUT_UNROLLED_FOR (int pair = 0; pair < kLanes / 2; ++pair) {
      const int i = pair / apart * 2 * apart + pair % apart;
      const Vec a = v[i], b = v[i + apart];
      v[i] = even_quads(a, b), v[i + apart] = odd_quads(a, b);
    }
  }
}

SUT_INLINE Bytes repeat(int32_t four_bytes) { return SUT_WIDE(set1_epi32)(four_bytes); }

SUT_INLINE void interleave(Bytes* v) {
  const Bytes a = SUT_WIDE(unpacklo_epi8)(v[0], v[1]), b = SUT_WIDE(unpacklo_epi8)(v[2], v[3]);
  const Bytes c = SUT_WIDE(unpackhi_epi8)(v[0], v[1]), d = SUT_WIDE(unpackhi_epi8)(v[2], v[3]);
  v[0] = SUT_WIDE(unpacklo_epi16)(a, b), v[1] = SUT_WIDE(unpackhi_epi16)(a, b);
  v[2] = SUT_WIDE(unpacklo_epi16)(c, d), v[3] = SUT_WIDE(unpackhi_epi16)(c, d);
}

SUT_INLINE Words look_up(const uint8_t* table, Words indices) {
  const __m128i entries = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
#ifdef SUT_AVX512
  return Words(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(entries), Bytes(indices)));
#else
  return Words(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(entries), Bytes(indices)));
#endif
}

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

SUT_INLINE Bytes dot_nibbles(Bytes sums, Bytes weights, Bytes inputs) {
  return dot(sums, weights, inputs);  // whose second factor is the signed one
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
