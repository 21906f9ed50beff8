// Turns one panel of a checkpoint's weights into the layout of its `Format`. Part of ops.cpp.
//
// The panel is first copied to [input][kPanel], so that each lane of a vector is one column. The
// functions after that take kLanes of those columns at a time.
#pragma once

#include "ops.h"
#include "simd.h"

namespace sut {
namespace {

struct Bfloat {
  uint16_t bits;  // the first 16 of a float32's
};

SUT_INLINE Vec load(const Bfloat* p) {
  using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));
  Shorts bits;
  std::memcpy(&bits, p, sizeof bits);
  return Vec(__builtin_convertvector(bits, Words) << 16);
}

template <class T>
void gather_panel(const T* data, const SourcePanel& w, int padded, float* out) {
  int i = 0;
  for (; w.input_stride == 1 && w.columns == kPanel && i + kLanes <= w.inputs; i += kLanes) {
    for (int c = 0; c < kPanel; c += kLanes) {
      Vec square[kLanes];
      for (int k = 0; k < kLanes; ++k) square[k] = load(data + (c + k) * w.column_stride + i);
      transpose(square);
      for (int k = 0; k < kLanes; ++k) store(out + (i + k) * kPanel + c, square[k]);
    }
  }
  for (; i < padded; ++i) {
    T line[kPanel] = {};
    for (int c = 0; c < w.columns && i < w.inputs; ++c)
      line[c] = data[i * w.input_stride + c * w.column_stride];
    for (int c = 0; c < kPanel; c += kLanes) store(out + i * kPanel + c, load(line + c));
  }
}

// Fills [padded][kPanel], with zeros where the panel has no weight.
void gather_panel(const SourcePanel& w, int padded, float* out) {
  if (w.type == SourceType::kFloat32)
    gather_panel(static_cast<const float*>(w.data), w, padded, out);
  if (w.type == SourceType::kFloat16)
    gather_panel(static_cast<const Half*>(w.data), w, padded, out);
  if (w.type == SourceType::kBfloat16)
    gather_panel(static_cast<const Bfloat*>(w.data), w, padded, out);
}

// Some columns of a gathered panel.
struct Columns {
  float* first;
  int inputs;  // with the padding

  SUT_INLINE Vec operator[](int input) const { return load(first + input * kPanel); }

  SUT_INLINE Vec largest_size() const {
    Vec size{};
    for (int i = 0; i < inputs; ++i) size = max(size, abs((*this)[i]));
    return size;
  }
};

// `top / bottom`, or 0 where `bottom` is as good as zero.
SUT_INLINE Vec ratio(Vec top, Vec bottom) {
  return select(abs(bottom) > 1e-30f, top / bottom, Vec{});
}

SUT_INLINE Ints byte_level(Vec x) { return __builtin_convertvector(x + 128.5f, Ints) - 128; }

// For each column, the most that one 16-bit lane's values of one sign add up to. See kSpan.
template <class Value>
SUT_INLINE Vec largest_lane_sums(int inputs, Value value) {
  Vec most{};
  for (int span = 0; span < inputs; span += kSpan) {
    for (int half = 0; half < kGroup; half += 2) {
      Vec total{}, size{};
      for (int group = span; group < span + kSpan; group += kGroup)
        for (int i = group + half; i < group + half + 2; ++i)
          total += value(i), size += abs(value(i));
      most = max(most, (size + abs(total)) / 2);
    }
  }
  return most;
}

void pack_int8(Columns w, uint8_t* out, float* scales, float* sums) {
  const Vec most = largest_lane_sums(w.inputs, [&](int i) { return w[i]; });
  Vec factor = ratio(splat(kMaxLaneSum - 1), most);
  const auto level = [&](int i) { return __builtin_convertvector(byte_level(w[i] * factor), Vec); };
  // Rounding may push a lane past the limit.
  for (Ints over; any(over = largest_lane_sums(w.inputs, level) > splat(kMaxLaneSum));)
    factor = select(over, factor * 0.98f, factor);
  Vec products{}, squares{}, total{};  // The first two give the scale that fits the levels best.
  for (int group = 0; group < w.inputs; group += kGroup) {
    Words word{};
    for (int i = group; i < group + kGroup; ++i) {
      products += level(i) * w[i], squares += level(i) * level(i), total += level(i);
      word |= Words((byte_level(w[i] * factor) + kWeightOffset) & 0xff) << 8 * (i - group);
    }
    std::memcpy(out + group * kPanel, &word, sizeof word);
  }
  store(scales, ratio(products, squares)), store(sums, total);
}

void pack_sparse(Columns w, uint8_t* out, float* scales) {
  using Levels = uint8_t __attribute__((vector_size(kLanes)));
  const Vec size = w.largest_size(), factor = ratio(splat(127), size);
  for (int i = 0; i < w.inputs; ++i) {
    const Levels levels =
        __builtin_convertvector(byte_level(w[i] * factor) + kWeightOffset, Levels);
    for (int c = 0; c < kLanes; c += 4)
      std::memcpy(out + i * kLine + c * kStripPanels, reinterpret_cast<const char*>(&levels) + c,
                  4);
  }
  store(scales, size / 127);
}

void pack_w8a16(Columns w, uint8_t* out, float* scales) {
  using Pairs = uint16_t __attribute__((vector_size(2 * kLanes)));
  const Vec size = w.largest_size(), factor = ratio(splat(127), size);
  for (int i = 0; i < w.inputs; i += 2) {
    const Words first = Words(byte_level(w[i] * factor)) & 0xff;
    const Words second = Words(byte_level(w[i + 1] * factor)) << 8;
    const Pairs pairs = __builtin_convertvector(first | second, Pairs);
    std::memcpy(out + i * kPanel, &pairs, sizeof pairs);
  }
  store(scales, size / 127);
}

SUT_INLINE Vec nearest(Vec x) { return (x + kRounder) - kRounder; }
SUT_INLINE Vec nibble_level(Vec x) { return nearest(min(max(x, splat(-8)), splat(7))); }

// The scale that loses least of a group. The weight of the largest size is tried at several places
// near level -8, and each rounding that results gets its least-squares scale.
SUT_INLINE Vec best_scale(Columns group) {
  constexpr float kPlaces[] = {-7, -7.25f, -7.5f, -7.75f, -8, -8.25f, -8.5f, -8.75f, -9, 7};
  Vec extreme{};
  for (int i = 0; i < kInt4Group; ++i)
    extreme = select(abs(group[i]) > abs(extreme), group[i], extreme);
  const Vec inverse = ratio(splat(1), extreme);
  Vec best{}, most_explained{};
  for (const float place : kPlaces) {
    Vec products{}, squares{};
    for (int i = 0; i < kInt4Group; ++i) {
      const Vec level = nibble_level(group[i] * (inverse * place));
      products = fma(level, group[i], products), squares = fma(level, level, squares);
    }
    const Vec scale = ratio(products, squares), explained = scale * products;
    best = select(explained > most_explained, scale, best);
    most_explained = max(most_explained, explained);
  }
  return best;
}

// The code k, from -127 to 127, for which k * |k| is nearest to x.
SUT_INLINE Vec scale_code(Vec x) {
  Vec root = min(abs(x), splat(127 * 127));
  for (int lane = 0; lane < kLanes; ++lane) root[lane] = __builtin_sqrtf(root[lane]);
  return select(x < 0.0f, -nearest(root), nearest(root));
}

// A plane leaves its rounding errors in `w`, for the next plane to take up.
void pack_int4(Columns w, int planes, uint8_t* out, float* scales) {
  const Vec unit = w.largest_size() / (7 * 127 * 127);
  Words codes{};
  for (int number = 0; number < w.inputs / kInt4Group * planes; ++number) {
    const Columns group{w.first + number / planes * kInt4Group * kPanel, kInt4Group};
    const Vec code = scale_code(ratio(best_scale(group), unit));
    const Vec scale = code * abs(code) * unit, factor = ratio(splat(1), scale);
    if (number % 4 == 0) codes = Words{};
    codes |= Words(__builtin_convertvector(code, Ints) & 0xff) << 8 * (number % 4);
    std::memcpy(out + int4_codes_line(number) * kLine, &codes, sizeof codes);
    for (int line = 0; line < kInt4Group / 8; ++line) {
      Words nibbles{};
      for (int k = 0, i = 8 * line; k < 8; ++k, ++i) {
        const Vec level = nibble_level(group[i] * factor);
        store(group.first + i * kPanel, group[i] - level * scale);
        nibbles |= Words(__builtin_convertvector(level, Ints) + 8) << (k % 4 * 8 + k / 4 * 4);
      }
      std::memcpy(out + (int4_levels_line(number) + line) * kLine, &nibbles, sizeof nibbles);
    }
  }
  store(scales, unit);
}

void pack(const SourcePanel& source, Format format, float* scratch, uint8_t* out, float* scales,
          float* sums) {
  const int padded = padded_inputs(format, source.inputs);
  if (format == Format::kFloat32)
    return gather_panel(source, padded, reinterpret_cast<float*>(out));
  gather_panel(source, padded, scratch);
  for (int c = 0; c < kPanel; c += kLanes) {
    const Columns columns{scratch + c, padded};
    if (format == Format::kInt8) {
      pack_int8(columns, out + 4 * c, scales + c, sums + c);
    } else if (format == Format::kSparseInt8) {
      pack_sparse(columns, out + 4 * c, scales + c);
    } else if (format == Format::kW8A16) {
      pack_w8a16(columns, out + 2 * c, scales + c);
    } else {
      pack_int4(columns, int4_planes(format), out + 4 * c, scales + c);
    }
  }
}

}  // namespace
}  // namespace sut
