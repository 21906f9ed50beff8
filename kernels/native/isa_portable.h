// The layer for any other processor, in plain C++. Part of simd.h.
#pragma once

namespace sut {
namespace {

SUT_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
SUT_INLINE Vec max(Vec a, Vec b) { return select(a > b, a, b); }
SUT_INLINE Vec min(Vec a, Vec b) { return select(a < b, a, b); }

SUT_INLINE int mask_bits(Ints mask) {
  int bits = 0;
  for (int i = 0; i < kLanes; ++i) bits |= mask[i] & (1 << i);
  return bits;
}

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

SUT_INLINE void transpose(Vec* v) {
  for (int i = 0; i < kLanes; ++i) {
    for (int j = 0; j < i; ++j) {
      const float value = v[i][j];
      v[i][j] = v[j][i], v[j][i] = value;
    }
  }
}

SUT_INLINE void store_bytes(uint8_t* p, const Ints* levels) {
  for (int i = 0; i < kSpan; ++i) {
    const int level = levels[i / kLanes][i % kLanes];
    p[i] = uint8_t(level < 0 ? 0 : level > 255 ? 255 : level);
  }
}

#define SUT_DOT_PRODUCTS
using Bytes = Ints;
constexpr int kTileRows = 5;

SUT_INLINE Bytes repeat(int32_t four_bytes) { return Bytes{} + four_bytes; }

SUT_INLINE Bytes dot(Bytes sums, Bytes inputs, Bytes weights) {
  for (int shift = 0; shift < 32; shift += 8)
    sums += ((inputs >> shift) & 0xff) * ((((weights >> shift) & 0xff) ^ 0x80) - 0x80);
  return sums;
}

SUT_INLINE Bytes dot_nibbles(Bytes sums, Bytes weights, Bytes inputs) {
  return dot(sums, weights, inputs);  // whose second factor is the signed one
}

SUT_INLINE void interleave(Bytes* v) {
  uint8_t from[4][kLanes / 4][4][4], to[4][kLanes / 4][4][4];
  std::memcpy(from, v, sizeof from);
  for (int input = 0; input < 4; ++input)
    for (int quad = 0; quad < kLanes / 4; ++quad)
      for (int panel = 0; panel < 4; ++panel)
        for (int column = 0; column < 4; ++column)
          to[panel][quad][column][input] = from[input][quad][panel][column];
  std::memcpy(v, to, sizeof to);
}

SUT_INLINE Words look_up(const uint8_t* table, Words indices) {
  Words entries{};
  for (int lane = 0; lane < kLanes; ++lane)
    for (int shift = 0; shift < 32; shift += 8)
      entries[lane] |= uint32_t(table[indices[lane] >> shift & 0xff]) << shift;
  return entries;
}

using Shorts = int16_t __attribute__((vector_size(sizeof(Bytes))));

SUT_INLINE Bytes load_shorts(const char* p) {
  int8_t __attribute__((vector_size(sizeof(Bytes) / 2))) weights;
  std::memcpy(&weights, p, sizeof weights);
  return Bytes(__builtin_convertvector(weights, Shorts));
}

SUT_INLINE Bytes dot_shorts(Bytes sums, Bytes inputs, Bytes weights) {
  const auto low = [](Bytes v) { return ((v & 0xffff) ^ 0x8000) - 0x8000; };
  return sums + low(inputs) * low(weights) + (inputs >> 16) * (weights >> 16);
}

SUT_INLINE Bytes pinned(Bytes v) { return v; }

}  // namespace
}  // namespace sut
