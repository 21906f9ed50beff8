#include "matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace sut {
namespace {

// Copies one panel to [input][kPanel].
void gather_panel(const StridedWeights& w, int expert, int panel, float* out) {
  const int columns = std::min(kPanel, w.outputs - panel * kPanel);
  const float* first = w.data + expert * w.strides[0] + panel * kPanel * w.strides[2];
  for (int i = 0; i < w.inputs; ++i)
    for (int c = 0; c < kPanel; ++c)
      out[i * kPanel + c] = c < columns ? first[i * w.strides[1] + c * w.strides[2]] : 0.0f;
}

void quantise_panel(const float* panel, int inputs, int8_t* out, float* scales, float* sums) {
  float peaks[kPanel] = {}, factors[kPanel];
  for (int i = 0; i < inputs; ++i)
    for (int c = 0; c < kPanel; ++c) peaks[c] = std::max(peaks[c], std::abs(panel[i * kPanel + c]));
  for (int c = 0; c < kPanel; ++c) {
    scales[c] = peaks[c] / kMaxWeight;
    factors[c] = peaks[c] > 1e-30f ? kMaxWeight / peaks[c] : 0.0f;
  }
  std::memset(out, 0, round_up(inputs, kGroup) * kPanel);
  for (int i = 0; i < inputs; ++i) {
    for (int c = 0; c < kPanel; ++c) {
      const int level = int(panel[i * kPanel + c] * factors[c] + (kMaxWeight + 1.5f)) - (kMaxWeight + 1);
      out[(i / kGroup * kPanel + c) * kGroup + i % kGroup] = int8_t(level);
      sums[c] += float(level);
    }
  }
}

}  // namespace

Matrices::Matrices(const StridedWeights& w, const float* bias, bool int8) {
  const size_t columns = round_up(w.outputs, kPanel);
  const size_t column_bytes = int8 ? round_up(w.inputs, kGroup) : w.inputs * sizeof(float);
  packed_ = Buffer<uint8_t>(w.experts * columns * column_bytes, /*huge=*/true);
  bias_.resize(w.experts * columns);
  scales_.resize(int8 ? bias_.size() : 0);
  sums_.resize(scales_.size());
  std::vector<float> gathered(size_t(w.inputs) * kPanel);
  for (int expert = 0; expert < w.experts; ++expert) {
    const size_t first = expert * columns;
    if (bias) std::copy_n(bias + size_t(expert) * w.outputs, w.outputs, &bias_[first]);
    for (size_t column = first; column < first + columns; column += kPanel) {
      uint8_t* out = packed_.get() + column * column_bytes;
      const int panel = int((column - first) / kPanel);
      gather_panel(w, expert, panel, int8 ? gathered.data() : reinterpret_cast<float*>(out));
      if (int8)
        quantise_panel(gathered.data(), w.inputs, reinterpret_cast<int8_t*>(out), &scales_[column],
                       &sums_[column]);
    }
    views_.push_back({packed_.get() + first * column_bytes, &bias_[first],
                      int8 ? &scales_[first] : nullptr, int8 ? &sums_[first] : nullptr, w.inputs,
                      w.outputs});
  }
}

}  // namespace sut
