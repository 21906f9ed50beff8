// The two ways in which work is spread over the pool: by blocks of rows, and by tiles of a product.
#pragma once

#include <algorithm>

#include "matrix.h"
#include "pool.h"

namespace sut {

constexpr int kRowBlock = 5;      // rows in one task of row-wise work
constexpr int kProductRows = 60;  // rows in one task of a product: their operands stay in cache
// Row-wise work is not made of MACs. These weigh it, per element, for the pool's benefit.
constexpr int kElementCost = 40, kAttentionCost = 12, kScoreCost = 8;

// One task of a dense product: some rows, by some panels of columns.
struct DenseTile {
  int first_row, rows, first_panel, last_panel;
};

struct Compute {
  const Ops& ops;
  Pool pool;

  Compute(const Ops& chosen, int threads) : ops(chosen), pool(threads) {}

  // Calls body(first, last, thread) over blocks of [0, count).
  template <class Body>
  void blocks(int count, int64_t macs_per_row, const Body& body) {
    const int size = std::clamp(count / (2 * pool.threads()), 1, kRowBlock);
    pool.run(divide_up(count, size), count * macs_per_row, [&](int task, int thread) {
      body(task * size, std::min(count, (task + 1) * size), thread);
    });
  }

  // Calls body(row, thread) for each of [0, count).
  template <class Body>
  void rows(int count, int64_t macs_per_row, const Body& body) {
    blocks(count, macs_per_row, [&](int first, int last, int thread) {
      for (int row = first; row < last; ++row) body(row, thread);
    });
  }

  // Calls body(tile, thread) over `count` rows by all of the matrix's columns. The columns are
  // split too, so that even one row keeps every thread busy.
  template <class Body>
  void tiles(const Matrices& m, int count, const Body& body) {
    if (count == 0) return;
    const int64_t weights = int64_t(m.inputs()) * m.outputs(), macs = count * weights;
    // A small matrix costs less to read on every thread than its rows do to pass between threads.
    const bool by_rows = weights <= kSmallMatrix && count >= kLeastRows * pool.threads();
    const int chunks = int(round_up(divide_up(count, kProductRows), by_rows ? pool.threads() : 1));
    const int size = divide_up(count, chunks);
    const int wanted = std::max<int>(2 * pool.threads(), int(macs / kTaskMacs));
    const int spans = std::clamp(wanted / chunks, 1, m.most_spans());
    // Otherwise chunks vary fastest, so that a span of weights is read from memory once.
    pool.run(chunks * spans, macs, [&](int task, int thread) {
      const Span span = m.span(by_rows ? task % spans : task / chunks, spans);
      const int first = (by_rows ? task / spans : task % chunks) * size;
      body(DenseTile{first, std::clamp(count - first, 0, size), span.first_panel, span.last_panel},
           thread);
    });
  }

  // All rows through one matrix.
  void dense(const Matrices& m, const Operand* in, float* const* out, int count,
             Activation activation = Activation::kNone) {
    tiles(m, count, [&](const DenseTile& t, int) {
      ops.product(m[0], t.first_panel, t.last_panel, in + t.first_row, out + t.first_row, t.rows,
                  activation);
    });
  }

 private:
  static constexpr int64_t kTaskMacs = 1 << 22, kSmallMatrix = 1 << 20;
  static constexpr int kLeastRows = 12;  // that pay for a thread's own read of a matrix
};

}  // namespace sut
