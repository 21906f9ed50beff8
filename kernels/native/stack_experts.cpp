// The part of `Stack` for mixtures of experts: choosing them, and spreading them over the threads.
#include <algorithm>
#include <numeric>

#include "stack.h"

namespace sut {
namespace {

constexpr int kEvenTasks = 4;  // With this many for each thread, the threads end close together.
constexpr int kLeastSpanWeights = 1 << 16;  // A smaller span is not worth a task of its own.

}  // namespace

void Stack::choose_experts(const Sublayer& sublayer, int i) {
  float* scores = scores_[i];
  const int experts = sublayer.in.count(), first = i * sublayer.top_k;
  const float total =
      ops_.sum_exp(scores, experts, scores[ops_.arg_max(scores, experts)], 1, scores);
  float chosen = 0;
  for (int pair = first; pair < first + sublayer.top_k; ++pair) {
    const int expert = experts_[pair] = ops_.arg_max(scores, experts);
    chosen += weights_[pair] = scores[expert] / total;
    scores[expert] = -1;
  }
  if (!sublayer.normalised) return;
  for (int pair = first; pair < first + sublayer.top_k; ++pair)
    weights_[pair] /= chosen + kRouterEpsilon;
}

void Stack::trace_experts(int layer, int number) {
  const int top_k = w_.layers[layer][number].top_k, sublayers = int(w_.layers[0].size());
  const int per_loop = state_.traced_experts.columns / w_.loops;
  for (int i = 0; i < int(live_.size()); ++i) {
    int32_t* loop = state_.traced_experts[live_[i]] + state_.loop[live_[i]] * per_loop;
    std::copy_n(&experts_[i * top_k], top_k, loop + (layer * sublayers + number) * max_top_k_);
  }
}

// A counting sort of the pairs by expert, cut into tiles. The largest go first, to even the end.
void Stack::plan_tiles(const Sublayer& sublayer, int number) {
  const int pairs = int(live_.size()) * sublayer.top_k, experts = sublayer.in.count();
  starts_.assign(experts, 0);
  for (int pair = 0; pair < pairs; ++pair) ++starts_[experts_[pair]];
  tiles_.clear();
  for (int expert = 0, start = 0; expert < experts; ++expert) {
    const int count = starts_[expert], pieces = divide_up(count, kProductRows);
    state_.assignments[number][expert] += count;
    starts_[expert] = start;
    for (int piece = 0; piece < pieces; ++piece) {
      const int size = count / pieces + (piece < count % pieces);
      tiles_.push_back({expert, start, size});
      start += size;
    }
  }
  for (int pair = 0; pair < pairs; ++pair) order_[starts_[experts_[pair]]++] = pair;
  std::sort(tiles_.begin(), tiles_.end(), [](const Tile& a, const Tile& b) {
    return a.count != b.count ? a.count > b.count : a.first < b.first;
  });
}

// Into how many spans of columns each tile is cut. A lone token has only `top_k` tiles, which would
// leave threads idle, so few tiles are cut until every thread has the same number of tasks. No sum
// crosses a column, so the cut changes no result.
int Stack::spans_per_tile(const Matrices& matrices) const {
  const int tiles = int(tiles_.size()), threads = compute_.pool.threads();
  if (tiles >= kEvenTasks * threads) return 1;
  const int64_t worthwhile = int64_t(matrices.inputs()) * matrices.outputs() / kLeastSpanWeights;
  const int most = int(std::clamp<int64_t>(worthwhile, 1, matrices.most_spans()));
  return std::min(threads / std::gcd(tiles, threads), most);
}

// Calls body(tile, span) over all tiles and all of the matrices' columns.
template <class Body>
void Stack::over_tiles(const Matrices& matrices, const Body& body) {
  const int spans = spans_per_tile(matrices);
  const int pairs = starts_.back();  // The sort has moved each expert's start to its end.
  const int64_t macs = int64_t(pairs) * matrices.inputs() * matrices.outputs();
  compute_.pool.run(int(tiles_.size()) * spans, macs, [&](int task, int) {
    body(tiles_[task / spans], matrices.span(task % spans, spans));
  });
}

// The matrix that the thread with this tile is likely to read next, or null. A thread takes its
// tiles in order, but with only a few of them the next is likely to be another thread's.
const MatrixView* Stack::of_next_tile(const Matrices& matrices, const Tile& tile) const {
  const bool many = int(tiles_.size()) >= kEvenTasks * compute_.pool.threads();
  return many && &tile != &tiles_.back() ? &matrices[(&tile)[1].expert] : nullptr;
}

void Stack::project_pairs(const Matrices& matrices, const Operand* in, int in_divisor,
                          const Table<float>& out) {
  over_tiles(matrices, [&](const Tile& tile, Span span) {
    multiply(matrices, tile, span, in, in_divisor, out, of_next_tile(matrices, tile));
  });
}

void Stack::routed_feed_forward(const Sublayer& sublayer) {
  const int top_k = sublayer.top_k, pairs = int(live_.size()) * top_k;
  const auto expand = [&](const Tile& tile, Span span) {
    const bool gated = !sublayer.up_proj.empty();
    const MatrixView* down = &sublayer.out[tile.expert];
    multiply(sublayer.in, tile, span, operands_.data(), top_k, inner_,
             gated ? &sublayer.up_proj[tile.expert] : down, sublayer.activation);
    if (gated) multiply(sublayer.up_proj, tile, span, operands_.data(), top_k, up_outputs_, down);
  };
  if (spans_per_tile(sublayer.in) > 1) {
    over_tiles(sublayer.in, expand);
    compute_.rows(pairs, kElementCost * sublayer.in.outputs(),
                  [&](int pair, int) { finish_inner(sublayer, pair); });
    return project_pairs(sublayer.out, pair_operands_.data(), 1, outputs_);
  }
  // One task takes a whole tile through all of its expert's matrices, so no thread waits between.
  const int64_t macs = int64_t(2) * pairs * w_.width * sublayer.in.outputs();
  compute_.pool.run(int(tiles_.size()), macs, [&](int task, int) {
    const Tile& tile = tiles_[task];
    expand(tile, sublayer.in.span(0, 1));
    for (int at = tile.first; at < tile.first + tile.count; ++at)
      finish_inner(sublayer, order_[at]);
    multiply(sublayer.out, tile, sublayer.out.span(0, 1), pair_operands_.data(), 1, outputs_,
             of_next_tile(sublayer.in, tile));
  });
}

// A pair reads in[pair / in_divisor]: its row's operand, or with a divisor of 1 its own.
void Stack::multiply(const Matrices& matrices, const Tile& tile, Span span, const Operand* in,
                     int in_divisor, const Table<float>& out, const MatrixView* next,
                     Activation activation) {
  Operand gathered[kProductRows];
  float* scattered[kProductRows];
  for (int j = 0; j < tile.count; ++j) {
    const int pair = order_[tile.first + j];
    gathered[j] = in[pair / in_divisor];
    scattered[j] = out[pair];
  }
  MatrixView matrix = matrices[tile.expert];
  matrix.next = next;
  ops_.product(matrix, span.first_panel, span.last_panel, gathered, scattered, tile.count,
               activation);
}

}  // namespace sut
