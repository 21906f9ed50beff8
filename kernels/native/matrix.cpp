#include "matrix.h"

#include <algorithm>
#include <cmath>

namespace sut {
namespace {

constexpr int kPackingCost = 100;  // the work on one weight, weighed in MACs

// Copies one panel to [input][kPanel].
void gather_panel(const StridedWeights& w, int expert, int panel, float* out) {
  const int columns = std::min(kPanel, w.outputs - panel * kPanel);
  const float* first = w.data + expert * w.strides[0] + panel * kPanel * w.strides[2];
  for (int i = 0; i < w.inputs; ++i)
    for (int c = 0; c < kPanel; ++c)
      out[i * kPanel + c] = c < columns ? first[i * w.strides[1] + c * w.strides[2]] : 0.0f;
}

// For each column, the most that one 16-bit lane's weights of one sign add up to. `value(i, c)` is
// the weight of input i, and is 0 in the padding.
template <class Value>
void largest_lane_sums(int padded, Value value, float* largest) {
  std::fill_n(largest, kPanel, 0.0f);
  for (int span = 0; span < padded; span += kSpan) {
    for (int half = 0; half < kGroup; half += 2) {
      float totals[kPanel] = {}, sizes[kPanel] = {};
      for (int group = span; group < span + kSpan; group += kGroup)
        for (int i = group + half; i < group + half + 2; ++i)
          for (int c = 0; c < kPanel; ++c)
            totals[c] += value(i, c), sizes[c] += std::abs(value(i, c));
      for (int c = 0; c < kPanel; ++c)
        largest[c] = std::max(largest[c], (sizes[c] + std::abs(totals[c])) / 2);
    }
  }
}

// `panel` is [padded][kPanel].
void quantise_panel(const float* panel, int padded, int offset, uint8_t* out, float* scales,
                    float* sums) {
  float factors[kPanel], largest[kPanel];
  const auto weight = [&](int i, int c) { return panel[i * kPanel + c]; };
  const auto level = [&](int i, int c) {
    return float(int(weight(i, c) * factors[c] + 128.5f) - 128);
  };
  largest_lane_sums(padded, weight, largest);
  for (int c = 0; c < kPanel; ++c)
    factors[c] = largest[c] > 1e-30f ? (kMaxLaneSum - 1) / largest[c] : 0;
  for (bool over = true; over;) {  // rounding may push a lane past the limit
    over = false;
    largest_lane_sums(padded, level, largest);
    for (int c = 0; c < kPanel; ++c)
      if (largest[c] > kMaxLaneSum) factors[c] *= 0.98f, over = true;
  }
  float products[kPanel] = {}, squares[kPanel] = {};  // for the scale that fits the levels best
  for (int i = 0; i < padded; ++i) {
    for (int c = 0; c < kPanel; ++c) {
      products[c] += level(i, c) * weight(i, c), squares[c] += level(i, c) * level(i, c);
      out[(i / kGroup * kPanel + c) * kGroup + i % kGroup] = uint8_t(int(level(i, c)) + offset);
      sums[c] += level(i, c);
    }
  }
  for (int c = 0; c < kPanel; ++c) scales[c] = squares[c] > 0 ? products[c] / squares[c] : 0;
}

void quantise_panel_w8a16(const float* panel, int padded, uint8_t* out, float* scales) {
  float largest[kPanel] = {}, factors[kPanel];
  for (int i = 0; i < padded; ++i)
    for (int c = 0; c < kPanel; ++c)
      largest[c] = std::max(largest[c], std::abs(panel[i * kPanel + c]));
  for (int c = 0; c < kPanel; ++c)
    scales[c] = largest[c] / 127, factors[c] = largest[c] > 1e-30f ? 127 / largest[c] : 0;
  for (int i = 0; i < padded; ++i)
    for (int c = 0; c < kPanel; ++c)
      out[(i / 2 * kPanel + c) * 2 + i % 2] =
          uint8_t(int(panel[i * kPanel + c] * factors[c] + 128.5f) - 128);
}

}  // namespace

Matrices::Matrices(const StridedWeights& w, const float* bias, const Packing& packing) {
  const bool int8 = packing.int8, w8a16 = int8 && packing.w8a16;
  const size_t columns = round_up(w.outputs, kPanel), padded = round_up(w.inputs, kSpan);
  const size_t column_bytes = int8 ? padded : w.inputs * sizeof(float);
  uint8_t* packed = packing.arena.take(w.experts * columns * column_bytes);
  bias_.resize(w.experts * columns);
  scales_.resize(int8 ? bias_.size() : 0);
  sums_.resize(scales_.size());
  for (int expert = 0; expert < w.experts; ++expert) {
    const size_t first = expert * columns;
    if (bias) std::copy_n(bias + size_t(expert) * w.outputs, w.outputs, &bias_[first]);
    views_.push_back({packed + first * column_bytes, &bias_[first],
                      int8 ? &scales_[first] : nullptr, int8 ? &sums_[first] : nullptr, w.inputs,
                      w.outputs, w8a16});
  }
  std::vector<float> scratch(packing.pool.threads() * padded * kPanel);
  const int64_t cost = int64_t(bias_.size()) * w.inputs * kPackingCost;
  packing.pool.run(w.experts * panels(), cost, [&](int task, int thread) {
    const size_t column = size_t(task) * kPanel;
    uint8_t* out = packed + column * column_bytes;
    float* gathered = int8 ? &scratch[thread * padded * kPanel] : reinterpret_cast<float*>(out);
    gather_panel(w, task / panels(), task % panels(), gathered);
    if (w8a16) {
      quantise_panel_w8a16(gathered, int(padded), out, &scales_[column]);
    } else if (int8) {
      quantise_panel(gathered, int(padded), packing.weight_offset, out, &scales_[column],
                     &sums_[column]);
    }
  });
}

}  // namespace sut
