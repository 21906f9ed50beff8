// Rows times a matrix of four-bit weights. Part of ops.cpp.
//
// A row has 8 bits and a scale for each group, as the weights have 4 and a scale. A group's
// products are summed as integers, and the groups as floats, in order.
#pragma once

#include "ops.h"
#include "ops_product.h"
#include "simd.h"

namespace sut {
namespace {

constexpr int kInt4Panels = kLanes == kPanel ? 2 : 1;  // in a tile
constexpr int kInt4Vectors = kInt4Panels * kPanel / kLanes;
constexpr int kInt4Rows = kLanes == 16 ? 6 : kLanes == 8 ? 4 : 3;  // whose sums the registers hold

Operand quantise_groups(const float* x, int n, uint8_t* bytes) {
  constexpr int kVectors = kInt4Group / kLanes;
  InputGroup* group = reinterpret_cast<InputGroup*>(bytes);
  for (int first = 0; first < n; first += kInt4Group, ++group) {
    Vec values[kVectors], sizes{}, zeros{}, total{};
    SUT_UNROLLED_FOR (int v = 0; v < kVectors; ++v) {
      values[v] = load(x + first + v * kLanes, n - first - v * kLanes);
      sizes = max(sizes, abs(values[v])), zeros += values[v] * 0.0f;
    }
    const float size = largest(sizes), factor = size > 1e-30f ? 127 / size : 0;
    Ints levels[kVectors];
    SUT_UNROLLED_FOR (int v = 0; v < kVectors; ++v) {
      const Vec shifted = values[v] * factor + kRounder;
      levels[v] = Ints(shifted) & 0xff, total += shifted - kRounder;
    }
    for (int i = 0; i < kInt4Group; i += kSpan)
      store_bytes(reinterpret_cast<uint8_t*>(group->levels) + i, levels + i / kLanes);
    const bool finite = !any(zeros != 0.0f);
    group->scale = finite ? size / 127 : __builtin_nanf("");
    group->correction = finite ? -8 * int(sum(total)) : 0;
  }
  return {bytes};
}

// The columns that a tile works on, and its share of the weights that come next.
struct Int4Tile {
  const MatrixView& m;
  int first_column, end_column;
  const char* weights;
  size_t vector_stride;  // A missing second panel repeats the first.
  const char* ahead;
  int ahead_stride;
};

template <int R>
void int4_tile(const Int4Tile& to, const Operand* rows, float* const* outputs, bool relu) {
  const int shift = int4_planes(to.m.format) - 1;  // Both planes read the same group of a row.
  const size_t groups = size_t(padded_inputs(to.m.format, to.m.inputs) / kInt4Group) << shift;
  const char* ahead = to.ahead;
  Vec totals[R][kInt4Vectors] = {};
  for (size_t group = 0; group < groups; ++group) {
    const auto input = [&](int r) {
      return static_cast<const InputGroup*>(rows[r].data) + (group >> shift);
    };
    const auto words = [&](size_t line, int v) {
      return load_words(to.weights + line * kLine + v * to.vector_stride);
    };
    // Without dot products these are 16-bit sums, which hold 16 * 15 * 127.
    Bytes sums[R][kInt4Vectors];
    SUT_UNROLLED_FOR (int quad = 0; quad < kInt4Group / 4; ++quad) {
      if (quad % 2 < kInt4Panels) __builtin_prefetch(ahead), ahead += to.ahead_stride;
      Bytes weights[kInt4Vectors];
      SUT_UNROLLED_FOR (int v = 0; v < kInt4Vectors; ++v) {
        const Words both = words(int4_levels_line(group) + quad / 2, v);
        weights[v] = pinned(Bytes(both >> quad % 2 * 4 & 0x0f0f0f0f));
      }
      SUT_UNROLLED_FOR (int r = 0; r < R; ++r) {
        int32_t four;
        std::memcpy(&four, input(r)->levels + 4 * quad, sizeof four);
        SUT_UNROLLED_FOR (int v = 0; v < kInt4Vectors; ++v) {
#ifdef SUT_DOT_PRODUCTS
          const Bytes before = quad ? sums[r][v] : repeat(input(r)->correction);
          sums[r][v] = pinned(dot_nibbles(before, weights[v], repeat(four)));
#else
          const Bytes pairs = multiply_pairs(weights[v], repeat(four));
          sums[r][v] = pinned(quad ? add_shorts(sums[r][v], pairs) : pairs);
#endif
        }
      }
    }
    SUT_UNROLLED_FOR (int v = 0; v < kInt4Vectors; ++v) {
      const Ints code = Ints(words(int4_codes_line(group), v) << (24 - group % 4 * 8)) >> 24;
      const Vec root = __builtin_convertvector(code, Vec), scale = root * abs(root);
      SUT_UNROLLED_FOR (int r = 0; r < R; ++r) {
#ifdef SUT_DOT_PRODUCTS
        const Ints sum = Ints(sums[r][v]);
#else
        const Ints sum = Ints(widen(sums[r][v])) + input(r)->correction;
#endif
        totals[r][v] =
            fma(__builtin_convertvector(sum, Vec), scale * input(r)->scale, totals[r][v]);
      }
    }
  }
  const Vec floor = splat(relu ? 0 : -kInfinity);
  SUT_UNROLLED_FOR (int v = 0; v < kInt4Vectors; ++v) {
    const int column = to.first_column + v * kLanes;
    if (column >= to.end_column) break;
    SUT_UNROLLED_FOR (int r = 0; r < R; ++r) {
      const Vec result = fma(totals[r][v], load(to.m.scales + column), load(to.m.bias + column));
      store(outputs[r] + column, max(floor, result), to.end_column - column);
    }
  }
}

template <int R>
SUT_INLINE void int4_rows(int count, const Int4Tile& to, const Operand* rows, float* const* outputs,
                          bool relu) {
  if constexpr (R > 1)
    if (count < R) return int4_rows<R - 1>(count, to, rows, outputs, relu);
  int4_tile<R>(to, rows, outputs, relu);
}

void int4_product(const MatrixView& m, int first, int last, const Operand* rows,
                  float* const* outputs, int count, Activation activation) {
  if (count == 0) return;
  const size_t panel_bytes = panel_lines(m.format, m.inputs) * kLine;
  const int end = last * kPanel < m.outputs ? last * kPanel : m.outputs;
  // A tile fetches once for each line of levels, and there is a line of codes for every 16.
  const int tiles = (count + kInt4Rows - 1) / kInt4Rows, stride = (kLine * 17 / 16 - 1) / tiles + 1;
  for (int panel = first; panel < last; panel += kInt4Panels) {
    const int panels = last - panel < kInt4Panels ? 1 : kInt4Panels;
    const char* weights = static_cast<const char*>(m.data) + panel * panel_bytes;
    const bool more = (panel + panels) * kPanel < m.outputs;  // never fetch another expert's
    const size_t bytes = panels * panel_bytes;
    const size_t vector_stride = kInt4Panels == 1 ? sizeof(Words) : bytes - panel_bytes;
    for (int t = 0, row = 0; t < tiles; ++t) {
      const int taken = (count - row) / (tiles - t);
      const char* ahead = weights + more * bytes + t * bytes / tiles;
      const Int4Tile to{m, panel * kPanel, end, weights, vector_stride, ahead, stride};
      int4_rows<kInt4Rows>(taken, to, rows + row, outputs + row, activation == Activation::kRelu);
      row += taken;
    }
  }
  for (int row = 0; row < count; ++row)
    activate(outputs[row] + first * kPanel, end - first * kPanel, activation);
}

}  // namespace
}  // namespace sut
