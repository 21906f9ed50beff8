// Weight matrices, packed at load into the panels that `Ops::product` reads.
#pragma once

#include <vector>

#include "buffer.h"
#include "ops.h"
#include "pool.h"

namespace sut {

// weight(e, i, o) = data[e * strides[0] + i * strides[1] + o * strides[2]]
struct StridedWeights {
  const void* data;
  int64_t strides[3];
  int experts, inputs, outputs;
  SourceType type = SourceType::kFloat32;
};

struct Packing {
  Arena& arena;
  Pool& pool;
  const Ops& ops;
  Format format;
};

// Some neighbouring panels of a matrix's columns.
struct Span {
  int first_panel, last_panel;  // the last is not included
};

// One matrix per expert; a dense layer is a single expert.
class Matrices {
 public:
  Matrices() = default;
  Matrices(Matrices&&) = default;  // and no copy, whose views would point into the original
  Matrices& operator=(Matrices&&) = default;
  // `bias` is [experts][outputs], or null.
  Matrices(const StridedWeights& weights, const float* bias, const Packing& packing);

  bool empty() const { return views_.empty(); }
  int count() const { return int(views_.size()); }
  int inputs() const { return empty() ? 0 : views_[0].inputs; }
  int outputs() const { return empty() ? 0 : views_[0].outputs; }
  int panels() const { return divide_up(outputs(), kPanel); }
  const MatrixView& operator[](int expert) const { return views_[expert]; }

  // The first expert's matrix from this column on, which is the first of a panel.
  MatrixView from_column(int column) const {
    MatrixView m = views_[0];
    m.data = static_cast<const char*>(m.data) +
             column / kPanel * panel_lines(m.format, m.inputs) * kLine;
    m.bias += column, m.outputs -= column;
    if (m.scales) m.scales += column, m.sums += column;
    return m;
  }

  // Cuts the columns evenly, and never between panels that a product works on together.
  int most_spans() const { return divide_up(panels(), joined_panels(format())); }
  Span span(int64_t number, int spans) const {
    const int unit = joined_panels(format());
    return {unit * int(number * most_spans() / spans),
            std::min(panels(), unit * int((number + 1) * most_spans() / spans))};
  }

  // A row as these matrices read it. `bytes` is scratch, unless they are float32.
  Operand operand(const Ops& ops, const float* x, uint8_t* bytes) const {
    if (format() == Format::kFloat32) return {x};
    if (format() == Format::kInt8) return ops.quantise(x, inputs(), bytes);
    if (format() == Format::kW8A16) return ops.quantise_w8a16(x, inputs(), bytes);
    return ops.quantise_groups(x, inputs(), bytes);
  }

  // The same, for a row that may be mostly zeros. Both need room for sparse_room(inputs()).
  Operand sparse_operand(const Ops& ops, const float* x, uint8_t* bytes, int32_t* lines) const {
    if (format() == Format::kFloat32) return ops.list_inputs(x, inputs(), lines);
    if (format() == Format::kSparseInt8) return ops.quantise_sparse(x, inputs(), bytes, lines);
    return operand(ops, x, bytes);
  }

  Format format() const { return views_[0].format; }

 private:
  std::vector<float> bias_, scales_, sums_;
  std::vector<MatrixView> views_;
};

}  // namespace sut
