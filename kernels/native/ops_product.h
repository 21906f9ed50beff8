// Rows times a packed matrix, in register tiles of a few rows by a few vectors. Part of ops.cpp.
#pragma once

#include "ops.h"
#include "simd.h"

namespace sut {
namespace {

constexpr int kFloatVectors = kPanel / kLanes;
// A tile is one panel wide, or two where one vector is a whole line.
constexpr int kTilePanels = sizeof(Bytes) == kLine ? 2 : 1;
constexpr int kTileVectors = kTilePanels * kLine / sizeof(Bytes);
constexpr int kSparseCost = 3;  // A listed input takes as long as this many of a dense tile's.

// A tile's share of the weights that come next, to be fetched while it works on these.
struct Prefetch {
  const char* at;
  int stride;
  SUT_INLINE void next() { __builtin_prefetch(at), at += stride; }
};

// The panels that a tile works on.
struct Panels {
  const MatrixView& m;
  int lines;  // in each
  int first;
  int count;
  bool relu;

  SUT_INLINE const char* weights(int panel = 0) const {
    return static_cast<const char*>(m.data) + size_t(first + panel) * lines * kLine;
  }

  // From one vector of a tile's line to the next. A missing second panel repeats the first.
  SUT_INLINE size_t vector_stride() const {
    return kTilePanels == 1 ? sizeof(Bytes) : size_t(count - 1) * lines * kLine;
  }

  // Stores product(vector, column)(row) for R rows, after the bias and ReLU.
  template <int R, class Product>
  SUT_INLINE void write(float* const* outputs, int panel, const Product& product) const {
    const int column = (first + panel) * kPanel, left = m.outputs - column;
    const Vec floor = splat(relu ? 0 : -kInfinity);
    float partial[R][kPanel];
    SUT_UNROLLED_FOR (int v = 0; v < kFloatVectors; ++v) {
      const Vec bias = load(m.bias + column + v * kLanes);
      const auto product_of = product(v, column + v * kLanes);
      SUT_UNROLLED_FOR (int r = 0; r < R; ++r) {
        float* out = left < kPanel ? partial[r] : outputs[r] + column;
        store(out + v * kLanes, max(floor, product_of(r) + bias));
      }
    }
    if (left < kPanel)
      for (int r = 0; r < R; ++r)
        for (int c = 0; c < left; ++c) outputs[r][column + c] = partial[r][c];
  }

  template <int R>
  SUT_INLINE void write_floats(const Vec (&sums)[R][kTileVectors], float* const* outputs) const {
    SUT_UNROLLED_FOR (int panel = 0; panel < kTilePanels; ++panel) {
      if (panel == count) break;
      write<R>(outputs, panel, [&](int v, int) {
        return [&, v](int r) { return sums[r][panel * kFloatVectors + v]; };
      });
    }
  }

  template <int R>
  SUT_INLINE void write_int8(const Bytes (&sums)[R][kTileVectors], const Operand* rows,
                             float* const* outputs) const {
    // A copy, or the tile would keep its sums in memory for the sake of these reads.
    Ints whole[R][kTilePanels * kFloatVectors];
    SUT_UNROLLED_FOR (int r = 0; r < R; ++r)
      SUT_UNROLLED_FOR (int v = 0; v < kTileVectors; ++v) {
        const Bytes sum = sums[r][v];
        std::memcpy(&whole[r][v * sizeof(Bytes) / sizeof(Ints)], &sum, sizeof sum);
      }
    for (int panel = 0; panel < kTilePanels && panel < count; ++panel) {
      write<R>(outputs, panel, [&](int v, int column) {
        return [&, v, totals = load(m.sums + column), scales = load(m.scales + column)](int r) {
          const Vec sum = __builtin_convertvector(
              whole[r][panel * kFloatVectors + v] - kWeightOffset * rows[r].byte_sum, Vec);
          return fma(sum, splat(rows[r].scale), totals * rows[r].offset) * scales;
        };
      });
    }
  }
};

SUT_INLINE Bytes load_weights(const char* p) {
  Bytes v;
  std::memcpy(&v, p, sizeof v);
  return v;
}

SUT_INLINE Bytes load_inputs(const Operand& row, size_t line) {
  int32_t four;
  std::memcpy(&four, static_cast<const uint8_t*>(row.data) + line * kGroup, sizeof four);
  return repeat(four);
}

#ifndef SUT_DOT_PRODUCTS
SUT_INLINE Bytes dot(Bytes sums, Bytes inputs, Bytes weights) {
  return add_ints(sums, widen(multiply_pairs(inputs, weights)));
}
#endif

// A dot product adds to its own last result, so a tile with few sums would wait on them. It then
// keeps two sets, which take the steps in turn.
template <int R>
struct Sums {
#ifdef SUT_DOT_PRODUCTS
  static constexpr int kSets = R * kTileVectors < 8 ? 2 : 1;
#else
  static constexpr int kSets = 1;
#endif
  Bytes sets[kSets][R][kTileVectors] = {};

  SUT_INLINE Bytes& at(int step, int r, int v) { return sets[step % kSets][r][v]; }

  SUT_INLINE auto& joined() {
    SUT_UNROLLED_FOR (int r = 0; kSets > 1 && r < R; ++r)
      SUT_UNROLLED_FOR (int v = 0; v < kTileVectors; ++v)
        at(0, r, v) = Bytes(Ints(at(0, r, v)) + Ints(at(1, r, v)));
    return sets[0];
  }
};

template <int R>
SUT_INLINE void add_float_line(Vec (&sums)[R][kTileVectors], const Operand* rows, size_t line,
                               const char* w, size_t stride) {
  SUT_UNROLLED_FOR (int r = 0; r < R; ++r) {
    const Vec x = splat(static_cast<const float*>(rows[r].data)[line]);
    SUT_UNROLLED_FOR (int v = 0; v < kTileVectors; ++v)
      sums[r][v] = fma(x, load(reinterpret_cast<const float*>(w + v * stride)), sums[r][v]);
  }
}

template <int R>
void float_tile(const Panels& to, const Operand* rows, float* const* outputs, Prefetch ahead) {
  Vec sums[R][kTileVectors] = {};
  const size_t stride = to.vector_stride();
  const char* w = to.weights();
  for (int line = 0; line < to.lines; ++line, w += kLine) {
    SUT_UNROLLED_FOR (int panel = 0; panel < kTilePanels; ++panel) ahead.next();
    add_float_line(sums, rows, line, w, stride);
  }
  to.write_floats(sums, outputs);
}

template <int R>
void int8_tile(const Panels& to, const Operand* rows, float* const* outputs, Prefetch ahead) {
  Sums<R> sums;
  const size_t stride = to.vector_stride();
  const char* w = to.weights();
  for (size_t span = 0, lines = to.lines; span < lines; span += kSpan / kGroup) {
    [[maybe_unused]] Bytes shorts[R][kTileVectors];
    SUT_UNROLLED_FOR (int i = 0; i < kSpan / kGroup; ++i, w += kLine) {
      Bytes weights[kTileVectors];
      SUT_UNROLLED_FOR (int v = 0; v < kTileVectors; ++v) {
        if (v < kTilePanels) ahead.next();
        weights[v] = pinned(load_weights(w + v * stride));
      }
      SUT_UNROLLED_FOR (int r = 0; r < R; ++r) {
        const Bytes inputs = load_inputs(rows[r], span + i);
        SUT_UNROLLED_FOR (int v = 0; v < kTileVectors; ++v) {
#ifdef SUT_DOT_PRODUCTS
          sums.at(i, r, v) = pinned(dot(sums.at(i, r, v), inputs, weights[v]));
#else
          const Bytes pairs = multiply_pairs(inputs, weights[v]);
          shorts[r][v] = pinned(i ? add_shorts(shorts[r][v], pairs) : pairs);
#endif
        }
      }
    }
#ifndef SUT_DOT_PRODUCTS
    SUT_UNROLLED_FOR (int r = 0; r < R; ++r)
      SUT_UNROLLED_FOR (int v = 0; v < kTileVectors; ++v)
        sums.at(0, r, v) = pinned(add_ints(sums.at(0, r, v), widen(shorts[r][v])));
#endif
  }
  to.write_int8(sums.joined(), rows, outputs);
}

template <int R>
void w8a16_tile(const Panels& to, const Operand* rows, float* const* outputs, Prefetch ahead) {
  Sums<R> sums;
  const size_t stride = kTilePanels == 1 ? sizeof(Bytes) / 2 : to.vector_stride();
  const char* w = to.weights();
  for (size_t line = 0, lines = to.lines; line < lines; ++line) {
    SUT_UNROLLED_FOR (int panel = 0; panel < kTilePanels; ++panel) ahead.next();
    SUT_UNROLLED_FOR (int pair = 0; pair < 2; ++pair, w += kLine / 2) {
      Bytes weights[kTileVectors];
      SUT_UNROLLED_FOR (int v = 0; v < kTileVectors; ++v)
        weights[v] = pinned(load_shorts(w + v * stride));
      SUT_UNROLLED_FOR (int r = 0; r < R; ++r) {
        const Bytes inputs = load_inputs(rows[r], 2 * line + pair);
        SUT_UNROLLED_FOR (int v = 0; v < kTileVectors; ++v)
          sums.at(pair, r, v) = pinned(dot_shorts(sums.at(pair, r, v), inputs, weights[v]));
      }
    }
  }
  to.write_int8(sums.joined(), rows, outputs);
}

// One row of floats, over only its listed inputs. The sums are those of a dense tile, to the bit.
// `fetch(line)` is called for each.
template <class Fetch>
SUT_INLINE void sparse_row(const Panels& to, const Operand& row, float* out, const Fetch& fetch) {
  const char* w = to.weights();
  const size_t stride = to.vector_stride();
  Vec sums[1][kTileVectors] = {};
  for (int i = 0; i < row.line_count; ++i) {
    const size_t line = row.lines[i];
    fetch(line);
    add_float_line(sums, &row, line, w + line * kLine, stride);
  }
  to.write_floats(sums, &out);
}

// `next` is the weights that follow, and `listed` the rows' lines in all.
void sparse_rows(const Panels& to, const Operand* rows, float* const* outputs, int count,
                 const char* next, int listed) {
  const int bytes = to.count * to.lines * kLine;
  if (listed * kLine < bytes) {  // most of what follows is not needed
    const size_t last_panel = (to.count - 1) * to.lines * kLine;
    for (int r = 0; r < count; ++r) {
      sparse_row(to, rows[r], outputs[r], [&](size_t line) {
        __builtin_prefetch(next + line * kLine);
        if (kTilePanels > 1) __builtin_prefetch(next + line * kLine + last_panel);
      });
    }
    return;
  }
  Prefetch ahead{next, (bytes + listed - 1) / listed};
  for (int r = 0; r < count; ++r)
    sparse_row(to, rows[r], outputs[r], [&](size_t) { ahead.next(); });
}

template <int R>
SUT_INLINE void tile(int size, const Panels& to, const Operand* rows, float* const* outputs,
                     Prefetch ahead) {
  if constexpr (R > 1)
    if (size < R) return tile<R - 1>(size, to, rows, outputs, ahead);
  // The rows' outputs are scattered, and a store that misses the cache holds up the next tile.
  for (int r = 0; r < R; ++r)
    for (int panel = 0; panel < kTilePanels; ++panel)
      __builtin_prefetch(outputs[r] + (to.first + to.count + panel) * kPanel, /*write=*/1);
  const auto& m = to.m;
  (m.format == Format::kW8A16 ? w8a16_tile<R>
   : m.scales                 ? int8_tile<R>
                              : float_tile<R>)(to, rows, outputs, ahead);
}

// Even tiles: six rows go as 3 + 3, since a lone row leaves the multipliers idle.
void dense_rows(const Panels& to, const Operand* rows, float* const* outputs, int count,
                const char* next) {
  const int tiles = (count + kTileRows - 1) / kTileRows, stride = (kLine + tiles - 1) / tiles;
  const int size = count / tiles, larger = count % tiles;
  for (int t = 0, row = 0; t < tiles; ++t) {
    const int taken = size + (t < larger);
    tile<kTileRows>(taken, to, rows + row, outputs + row,
                    {next + t * to.count * to.lines * stride, stride});
    row += taken;
  }
}

// In place, after the tiles: their loops stay short, and this one has independent work to overlap.
template <Vec (*function)(Vec)>
void apply(float* x, int n) {
  for_vectors(n, [&](int i, int lanes) { store(x + i, function(load(x + i, lanes)), lanes); });
}

void activate(float* x, int n, Activation activation) {
  if (activation == Activation::kGelu) apply<gelu>(x, n);
  if (activation == Activation::kGeluTanh) apply<gelu_tanh>(x, n);
  if (activation == Activation::kSwish) apply<swish>(x, n);
  if (activation == Activation::kTanh) apply<tanh>(x, n);
}

// Over panels [first, last).
SUT_INLINE void activate_rows(const MatrixView& m, int first, int last, float* const* outputs,
                              int count, Activation activation) {
  const int columns = (last * kPanel < m.outputs ? last * kPanel : m.outputs) - first * kPanel;
  for (int row = 0; row < count; ++row)
    activate(outputs[row] + first * kPanel, columns, activation);
}

// Asks for the numbers that a tile needs only at its end, where it would otherwise wait for them.
SUT_INLINE void fetch_columns(const MatrixView& m, int panel) {
  SUT_UNROLLED_FOR (int line = 0; line <= kTilePanels; ++line) {  // They may straddle lines.
    const int column = (panel + line) * kPanel;
    __builtin_prefetch(m.bias + column);
    if (m.scales) __builtin_prefetch(m.scales + column), __builtin_prefetch(m.sums + column);
  }
}

void product(const MatrixView& m, int first, int last, const Operand* rows, float* const* outputs,
             int count, Activation activation) {
  if (count == 0) return;
  const int lines = int(panel_lines(m.format, m.inputs));
  int listed = 0;
  for (int r = 0; r < count; ++r) listed += rows[r].line_count;
  // One dense row takes as long as two, since it waits for memory.
  const bool sparse = rows[0].lines && listed * kSparseCost < (count + (count == 1)) * lines;
  fetch_columns(m, first);
  // A tile's panels stay in the cache for all the rows.
  for (int panel = first; panel < last; panel += kTilePanels) {
    const Panels to{m, lines, panel, last - panel < kTilePanels ? 1 : kTilePanels,
                    activation == Activation::kRelu};
    const bool more = (panel + to.count) * kPanel < m.outputs;
    const MatrixView& coming = !more && m.next ? *m.next : m;
    const char* next = more ? to.weights(to.count) : static_cast<const char*>(coming.data);
    if (!more && !m.next) next = to.weights();  // What follows in memory may never be read.
    fetch_columns(coming, more ? panel + to.count : 0);
    sparse ? sparse_rows(to, rows, outputs, count, next, listed)
           : dense_rows(to, rows, outputs, count, next);
  }
  activate_rows(m, first, last, outputs, count, activation);
}

}  // namespace
}  // namespace sut
