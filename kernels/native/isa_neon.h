// The layer for 64-bit Arm with dot products (Armv8.2). Part of simd.h.
#pragma once

#include <arm_neon.h>

namespace sut {
namespace {

SUT_INLINE Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
SUT_INLINE Vec max(Vec a, Vec b) { return select(a > b, a, b); }
SUT_INLINE Vec min(Vec a, Vec b) { return select(a < b, a, b); }
SUT_INLINE int mask_bits(Ints mask) { return vaddvq_s32(mask & Ints{1, 2, 4, 8}); }

SUT_INLINE Vec load_part(const float* p, int n) {
  Vec v{};
  for (int i = 0; i < n; ++i) v[i] = p[i];
  return v;
}

SUT_INLINE Vec load(const Half* p) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }
SUT_INLINE void store(Half* p, Vec v) { vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(v))); }

SUT_INLINE Vec sum_each(const Vec* v) {
  return vpaddq_f32(vpaddq_f32(v[0], v[1]), vpaddq_f32(v[2], v[3]));
}

SUT_INLINE void transpose(Vec* v) {
  const float32x4x2_t even = vzipq_f32(v[0], v[2]), odd = vzipq_f32(v[1], v[3]);
  v[0] = vzip1q_f32(even.val[0], odd.val[0]), v[1] = vzip2q_f32(even.val[0], odd.val[0]);
  v[2] = vzip1q_f32(even.val[1], odd.val[1]), v[3] = vzip2q_f32(even.val[1], odd.val[1]);
}

SUT_INLINE void store_bytes(uint8_t* p, const Ints* levels) {
  for (int i = 0; i < kSpan / kLanes; i += 2) {
    const uint16x8_t shorts = vcombine_u16(vqmovun_s32(levels[i]), vqmovun_s32(levels[i + 1]));
    vst1_u8(p + i * kLanes, vqmovn_u16(shorts));
  }
}

// Both sides of this dot product have to be unsigned: kWeightOffset is added to each weight.
#define SUT_DOT_PRODUCTS
using Bytes = uint32x4_t;
constexpr int kTileRows = 5;

SUT_INLINE Bytes repeat(int32_t four_bytes) { return vdupq_n_u32(four_bytes); }

SUT_INLINE Bytes dot(Bytes sums, Bytes inputs, Bytes weights) {
  return vdotq_u32(sums, vreinterpretq_u8_u32(inputs), vreinterpretq_u8_u32(weights));
}

SUT_INLINE Bytes dot_nibbles(Bytes sums, Bytes weights, Bytes inputs) {
  return Bytes(vdotq_s32(int32x4_t(sums), int8x16_t(weights), int8x16_t(inputs)));
}

SUT_INLINE void interleave(Bytes* v) {
  const uint8x16x2_t first = vzipq_u8(uint8x16_t(v[0]), uint8x16_t(v[1]));
  const uint8x16x2_t second = vzipq_u8(uint8x16_t(v[2]), uint8x16_t(v[3]));
  for (int half = 0; half < 2; ++half) {
    const uint16x8x2_t both = vzipq_u16(uint16x8_t(first.val[half]), uint16x8_t(second.val[half]));
    v[2 * half] = Bytes(both.val[0]), v[2 * half + 1] = Bytes(both.val[1]);
  }
}

SUT_INLINE Words look_up(const uint8_t* table, Words indices) {
  return Words(vqtbl1q_u8(vld1q_u8(table), uint8x16_t(indices)));
}

SUT_INLINE Bytes load_shorts(const char* p) {
  return vreinterpretq_u32_s16(vmovl_s8(vld1_s8(reinterpret_cast<const int8_t*>(p))));
}

SUT_INLINE Bytes dot_shorts(Bytes sums, Bytes inputs, Bytes weights) {
  const int16x8_t x = vreinterpretq_s16_u32(inputs), w = vreinterpretq_s16_u32(weights);
  const int32x4_t low = vmull_s16(vget_low_s16(x), vget_low_s16(w));
  return sums + vreinterpretq_u32_s32(vpaddq_s32(low, vmull_high_s16(x, w)));
}

SUT_INLINE Bytes pinned(Bytes v) {
  asm volatile("" : "+w"(v));
  return v;
}

}  // namespace
}  // namespace sut
