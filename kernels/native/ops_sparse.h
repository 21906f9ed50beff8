// The product with a kSparseInt8 matrix, for the rows that follow a ReLU. Part of ops.cpp.
//
// In a trained model only a few in a hundred of those inputs are above zero. A row lists them, and
// takes their lines four at a time.
#pragma once

#include "ops.h"
#include "ops_product.h"
#include "ops_rows.h"
#include "simd.h"

namespace sut {
namespace {

Operand quantise_sparse(const float* x, int n, uint8_t* bytes, int32_t* lines) {
  Vec highs[kUnroll] = {};
  const float total = total_of<kUnroll * kLanes>(n, [&](Vec sums, unsigned i, int lanes) {
    const Vec v = load(x + i, lanes);
    highs[i / kLanes % kUnroll] = max(highs[i / kLanes % kUnroll], v);
    return sums + v;
  });
  const float peak = largest(max(max(highs[0], highs[1]), max(highs[2], highs[3])));
  const float factor = peak > 1e-30f ? 255 / peak : 0;
  int found = 0;
  for_vectors(n, [&](int i, int lanes) {
    found += list_lanes(i, mask_bits(load(x + i, lanes) * factor >= 0.5f), lines + found, lanes);
  });
  Operand row{bytes, peak / 255, total * 0.0f};  // The offset is NaN if any input is not finite.
  for (int at = 0; at < found; ++at) bytes[at] = int(x[lines[at]] * factor + 0.5f);
  for (int at = 0; kWeightOffset && at < found; ++at) row.byte_sum += bytes[at];
  int count = found;
#ifndef SUT_DOT_PRODUCTS
  // AVX2 adds two products in 16 bits, so an input with a higher level than this is listed twice.
  constexpr int kLargestLevel = 128;
  for (int at = 0; at < found; ++at) {
    if (bytes[at] <= kLargestLevel) continue;
    lines[count] = lines[at], bytes[count++] = bytes[at] - kLargestLevel;
    bytes[at] = kLargestLevel;
  }
#endif
  for (int at = count; at < count + kGroup; ++at) lines[at] = bytes[at] = 0;
  row.lines = lines, row.line_count = count;
  return row;
}

// One row by one strip, of which it writes these panels. `fetch(offset)` is called for each line.
template <class Fetch>
SUT_INLINE void strip_row(const MatrixView& m, const char* strip, int first, int last, bool relu,
                          const Operand& row, float* out, const Fetch& fetch) {
  Bytes sums[kStripPanels][kFloatVectors] = {};
  for (size_t at = 0, count = row.line_count; at < count; at += kGroup) {
    const Bytes inputs = load_inputs(row, at / kGroup);
    SUT_UNROLLED_FOR (int v = 0; v < kFloatVectors; ++v) {
      Bytes weights[kGroup];
      SUT_UNROLLED_FOR (int i = 0; i < kGroup; ++i) {
        const size_t offset = size_t(row.lines[at + i]) * kLine;
        if (v == 0) fetch(offset);
        weights[i] = pinned(load_weights(strip + offset + v * sizeof(Bytes)));
      }
      interleave(weights);
      SUT_UNROLLED_FOR (int panel = 0; panel < kStripPanels; ++panel)
        sums[panel][v] = pinned(dot(sums[panel][v], inputs, weights[panel]));
    }
  }
  SUT_UNROLLED_FOR (int panel = 0; panel < kStripPanels; ++panel) {
    if (first + panel == last) break;
    Panels{m, 0, first, 1, relu}.write<1>(&out, panel, [&](int v, int column) {
      const Ints sum = Ints(sums[panel][v]) - kWeightOffset * row.byte_sum;
      const Vec product =
          fma(__builtin_convertvector(sum, Vec), splat(row.scale), splat(row.offset));
      return [=, &m](int) { return product * load(m.scales + column); };
    });
  }
}

// `first` is the first panel of a strip.
void sparse_product(const MatrixView& m, int first, int last, const Operand* rows,
                    float* const* outputs, int count, Activation activation) {
  const int strip_lines = padded_inputs(m.format, m.inputs);
  int listed = 0;
  for (int r = 0; r < count; ++r) listed += rows[r].line_count;
  // A strip stays in the cache for all the rows, while they fetch the next.
  for (int panel = first; panel < last; panel += kStripPanels) {
    const char* strip = static_cast<const char*>(m.data) + size_t(panel) * strip_lines * kPanel;
    const char* next =
        (panel + kStripPanels) * kPanel < m.outputs ? strip + strip_lines * kLine : strip;
    const auto all_rows = [&](auto fetch) {
      for (int r = 0; r < count; ++r) {
        for (int at = 0; at < kStripPanels; ++at)
          __builtin_prefetch(outputs[r] + (panel + at) * kPanel, /*write=*/1);
        strip_row(m, strip, panel, last, activation == Activation::kRelu, rows[r], outputs[r],
                  fetch);
      }
    };
    if (listed < strip_lines) {  // Much of it is not needed.
      all_rows([&](size_t offset) { __builtin_prefetch(next + offset); });
    } else {
      const int stride = (strip_lines * kLine + listed - 1) / listed;
      all_rows([&](size_t) { __builtin_prefetch(next), next += stride; });
    }
  }
  activate_rows(m, first, last, outputs, count, activation);
}

}  // namespace
}  // namespace sut
