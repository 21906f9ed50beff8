// Rows times a packed matrix, in register tiles of a few rows by one panel. Part of ops.cpp.
#pragma once

#include "ops.h"
#include "simd.h"

namespace sut {
namespace {

constexpr int kTileRows = 5;  // 10 accumulators, and the operands, fill AVX2's 16 registers
constexpr int kLine = 64;     // bytes of weights that a tile reads per input, or per group of them

// A tile's share of the next panel, to be fetched while it works on this one.
struct Prefetch {
  const char* at;
  int stride;
  SUT_INLINE void next() { __builtin_prefetch(at), at += stride; }
};

SUT_INLINE int lines_per_panel(const MatrixView& m) {
  return m.scales ? (m.inputs + kSpan - 1) / kSpan * (kSpan / kGroup) : m.inputs;
}

SUT_INLINE Vec activate(Vec x, Activation activation) {
  switch (activation) {
    case Activation::kGelu:
      return gelu(x);
    case Activation::kRelu:
      return max(Vec{}, x);
    case Activation::kTanh:
      return tanh(x);
    default:
      return x;
  }
}

template <int R>
SUT_INLINE void float_tile(const MatrixView& m, int panel, const Operand* rows, Prefetch ahead,
                           Vec* out) {
  const float* w = static_cast<const float*>(m.data) + size_t(panel) * m.inputs * kPanel;
  Vec sums[2 * R] = {};
  for (int i = 0; i < m.inputs; ++i, w += kPanel) {
    ahead.next();
    for (int r = 0; r < R; ++r) {
      const Vec x = splat(static_cast<const float*>(rows[r].data)[i]);
      sums[2 * r] = fma(x, load(w), sums[2 * r]);
      sums[2 * r + 1] = fma(x, load(w + kLanes), sums[2 * r + 1]);
    }
  }
  for (int v = 0; v < 2 * R; ++v) out[v] = sums[v];
}

template <int R>
SUT_INLINE void int8_tile(const MatrixView& m, int panel, const Operand* rows, Prefetch ahead,
                          Vec* out) {
  const int padded = lines_per_panel(m) * kGroup;
  const int8_t* w = static_cast<const int8_t*>(m.data) + size_t(panel) * padded * kPanel;
  Ints sums[2 * R] = {};
  for (int span = 0; span < padded; span += kSpan) {
    Shorts lanes[2 * R] = {};
#pragma GCC unroll 4
    for (int i = 0; i < kSpan; i += kGroup, w += kGroup * kPanel) {
      ahead.next();
#pragma GCC unroll 10
      for (int v = 0; v < 2 * R; ++v) {
        const uint8_t* bytes = static_cast<const uint8_t*>(rows[v / 2].data) + span + i;
        lanes[v] += multiply_bytes(bytes, w + v % 2 * kGroup * kLanes);
        pin(lanes[v]);
      }
    }
#pragma GCC unroll 10
    for (int v = 0; v < 2 * R; ++v) sums[v] += add_pairs(lanes[v]);
  }
  for (int v = 0; v < 2 * R; ++v) {
    const Operand& row = rows[v / 2];
    const int column = panel * kPanel + v % 2 * kLanes;
    const Vec offsets = load(m.sums + column) * row.offset;
    const Vec total = fma(__builtin_convertvector(sums[v], Vec), splat(row.scale), offsets);
    out[v] = total * load(m.scales + column);
  }
}

template <int R>
void tile(const MatrixView& m, int panel, const Operand* rows, float* const* outputs,
          Prefetch ahead, Activation activation) {
  Vec products[2 * R];
  // The rows' outputs are scattered, and a store that misses the cache holds up the next tile.
  for (int r = 0; r < R; ++r) __builtin_prefetch(outputs[r] + (panel + 1) * kPanel, /*write=*/1);
  if (m.scales) {
    int8_tile<R>(m, panel, rows, ahead, products);
  } else {
    float_tile<R>(m, panel, rows, ahead, products);
  }
  for (int v = 0; v < 2 * R; ++v) {
    const int column = panel * kPanel + v % 2 * kLanes;
    const Vec result = activate(products[v] + load(m.bias + column), activation);
    store(outputs[v / 2] + column, result, m.outputs - column);
  }
}

void product(const MatrixView& m, int first, int last, const Operand* rows, float* const* outputs,
             int count, Activation activation) {
  using Tile = decltype(&tile<1>);
  static constexpr Tile kTiles[kTileRows] = {tile<1>, tile<2>, tile<3>, tile<4>, tile<5>};
  // Even tiles: six rows go as 3 + 3, since a lone row leaves the multipliers idle.
  const int tiles = (count + kTileRows - 1) / kTileRows;
  if (tiles == 0) return;
  const int size = count / tiles, larger = count % tiles;
  const int lines = lines_per_panel(m), stride = (kLine + tiles - 1) / tiles;
  for (int panel = first; panel < last; ++panel) {  // a panel stays in L1 for all the rows
    const size_t coming = panel + ((panel + 1) * kPanel < m.outputs);  // never another expert's
    const char* next = static_cast<const char*>(m.data) + coming * lines * kLine;
    for (int t = 0, row = 0; t < tiles; ++t) {
      const int taken = size + (t < larger);
      kTiles[taken - 1](m, panel, rows + row, outputs + row, {next + t * lines * stride, stride},
                        activation);
      row += taken;
    }
  }
}

}  // namespace
}  // namespace sut
