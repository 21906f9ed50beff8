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

// In place, after the tiles: their loops stay short, and this one has independent work to overlap.
template <Vec (*function)(Vec)>
void apply(float* x, int n) {
  for_vectors(n, [&](int i, int lanes) { store(x + i, function(load(x + i, lanes)), lanes); });
}

SUT_INLINE Vec relu(Vec x) { return max(Vec{}, x); }

void activate(float* x, int n, Activation activation) {
  if (activation == Activation::kGelu) apply<gelu>(x, n);
  if (activation == Activation::kGeluTanh) apply<gelu_tanh>(x, n);
  if (activation == Activation::kSwish) apply<swish>(x, n);
  if (activation == Activation::kRelu) apply<relu>(x, n);
  if (activation == Activation::kTanh) apply<tanh>(x, n);
}

// Where a tile's vector v goes: to row v / 2, and to that half of the panel.
struct Destination {
  const MatrixView& m;
  float* const* outputs;
  int panel;

  SUT_INLINE int column(int v) const { return panel * kPanel + v % 2 * kLanes; }

  template <int R, class Product>
  SUT_INLINE void write(const Product& product) const {
    const Vec bias[2] = {load(m.bias + column(0)), load(m.bias + column(1))};
    if (const int outputs_left = m.outputs - column(0); outputs_left < kPanel) {
      for (int v = 0; v < 2 * R; ++v)
        store(outputs[v / 2] + column(v), product(v) + bias[v % 2], outputs_left - v % 2 * kLanes);
      return;
    }
#pragma GCC unroll 10
    for (int v = 0; v < 2 * R; ++v) store(outputs[v / 2] + column(v), product(v) + bias[v % 2]);
  }
};

template <int R>
SUT_INLINE void float_tile(const Destination& to, const Operand* rows, Prefetch ahead) {
  const MatrixView& m = to.m;
  const float* w = static_cast<const float*>(m.data) + size_t(to.panel) * m.inputs * kPanel;
  Vec sums[2 * R] = {};
  for (int i = 0; i < m.inputs; ++i, w += kPanel) {
    ahead.next();
    for (int r = 0; r < R; ++r) {
      const Vec x = splat(static_cast<const float*>(rows[r].data)[i]);
      sums[2 * r] = fma(x, load(w), sums[2 * r]);
      sums[2 * r + 1] = fma(x, load(w + kLanes), sums[2 * r + 1]);
    }
  }
  to.write<R>([&](int v) { return sums[v]; });
}

template <int R>
SUT_INLINE void int8_tile(const Destination& to, const Operand* rows, Prefetch ahead) {
  const MatrixView& m = to.m;
  const int padded = lines_per_panel(m) * kGroup;
  const int8_t* w = static_cast<const int8_t*>(m.data) + size_t(to.panel) * padded * kPanel;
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
  const Vec totals[2] = {load(m.sums + to.column(0)), load(m.sums + to.column(1))};
  const Vec scales[2] = {load(m.scales + to.column(0)), load(m.scales + to.column(1))};
  to.write<R>([&](int v) {
    const Operand& row = rows[v / 2];
    const Vec sum = __builtin_convertvector(sums[v], Vec);
    return fma(sum, splat(row.scale), totals[v % 2] * row.offset) * scales[v % 2];
  });
}

template <int R>
void tile(const MatrixView& m, int panel, const Operand* rows, float* const* outputs,
          Prefetch ahead) {
  // The rows' outputs are scattered, and a store that misses the cache holds up the next tile.
  for (int r = 0; r < R; ++r) __builtin_prefetch(outputs[r] + (panel + 1) * kPanel, /*write=*/1);
  const Destination to{m, outputs, panel};
  m.scales ? int8_tile<R>(to, rows, ahead) : float_tile<R>(to, rows, ahead);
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
      kTiles[taken - 1](m, panel, rows + row, outputs + row, {next + t * lines * stride, stride});
      row += taken;
    }
  }
  const int columns = (last * kPanel < m.outputs ? last * kPanel : m.outputs) - first * kPanel;
  for (int row = 0; row < count; ++row)
    activate(outputs[row] + first * kPanel, columns, activation);
}

}  // namespace
}  // namespace sut
