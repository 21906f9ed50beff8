#include "matrix.h"

#include <algorithm>

namespace sut {
namespace {

constexpr int kPackingCost = 100;  // the work on one weight, weighed in MACs

}  // namespace

Matrices::Matrices(const StridedWeights& w, const float* bias, const Packing& packing) {
  const Format format = packing.format;
  const int side_by_side = format == Format::kSparseInt8 ? kStripPanels : 1;  // panels
  const size_t columns = round_up(w.outputs, side_by_side * kPanel);
  const size_t panel_bytes = panel_lines(format, w.inputs) * kLine;
  uint8_t* packed = packing.arena.take(w.experts * columns / kPanel * panel_bytes);
  bias_.resize(w.experts * columns);
  scales_.resize(bias_.size());
  sums_.resize(bias_.size());
  for (int expert = 0; expert < w.experts; ++expert) {
    const size_t first = expert * columns;
    if (bias) std::copy_n(bias + size_t(expert) * w.outputs, w.outputs, &bias_[first]);
    views_.push_back({packed + first / kPanel * panel_bytes, &bias_[first],
                      format == Format::kFloat32 ? nullptr : &scales_[first], &sums_[first],
                      w.inputs, w.outputs, format});
  }
  const Table<float> scratch(packing.pool.threads(), padded_inputs(format, w.inputs) * kPanel);
  const int64_t cost = int64_t(bias_.size()) * w.inputs * kPackingCost;
  const int bytes_each = w.type == SourceType::kFloat32 ? 4 : 2;
  packing.pool.run(w.experts * panels(), cost, [&](int task, int thread) {
    const int expert = task / panels(), column = task % panels() * kPanel;
    const int64_t first = expert * w.strides[0] + column * w.strides[2];
    const SourcePanel source{static_cast<const char*>(w.data) + first * bytes_each,
                             w.type,
                             w.strides[1],
                             w.strides[2],
                             w.inputs,
                             std::min(kPanel, w.outputs - column)};
    const size_t panel = (expert * columns + column) / kPanel, place = panel % side_by_side;
    packing.ops.pack(source, format, scratch[thread],
                     packed + (panel - place) * panel_bytes + 4 * place, &scales_[panel * kPanel],
                     &sums_[panel * kPanel]);
  });
}

}  // namespace sut
