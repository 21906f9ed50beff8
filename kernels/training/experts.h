// Linear maps with one matrix for each expert, and their gradients.
#pragma once

#include <cmath>

#include "multiply.h"
#include "work.h"

namespace sut::training {

// A pair is a token and one of its experts, and is numbered token * top_k + choice.
struct Pairs {
  int tokens, top_k, experts;
  const int32_t* order;   // [tokens * top_k] the pairs, sorted by expert and then by number
  const int32_t* starts;  // [experts + 1] where each expert's pairs begin in `order`
};

constexpr int kBlockRows = 48;
constexpr int kRowsAhead = 12;  // gathered rows are fetched early: the CPU cannot guess them

// Finds the rows of some pairs in a matrix that has a row for each token, or for each pair.
template <class Float>
void find_rows(const int32_t* pairs, int count, Rows<Float> matrix, int pairs_per_row, Float** to) {
  const double inverse = 1.0 / pairs_per_row;  // an integer division would be far slower
  for (int i = 0; i < count; ++i) to[i] = matrix[int((pairs[i] + 0.5) * inverse)];
}

// Maps each pair's input with its expert. If `joins`, x has a row for each pair, and a token's
// results are summed in `out`, times their `shares` if there are any. Otherwise x has a row for
// each token, and `out` one for each pair.
inline void project(Pairs pairs, const float* x, int inputs, const float* weight, bool transposed,
                    const float* bias, const float* shares, bool joins, float* out, int outputs) {
  static thread_local Scratch scratch;
  const int panels = (outputs + kPanel - 1) / kPanel;
  const Out packed{scratch.floats(size_t(pairs.experts) * panels * inputs * kPanel),
                   int64_t(inputs) * kPanel};
  in_parallel(pairs.experts * panels, [&](int task) {
    const int expert = task / panels, column = task % panels * kPanel;
    const int columns = std::min(kPanel, outputs - column);
    const float* own = weight + int64_t(expert) * inputs * outputs;
    const Out panel{packed[task], kPanel};
    if (transposed)
      return transpose({own + int64_t(column) * inputs, inputs}, columns, inputs, panel);
    for (int64_t k = 0; k < inputs; ++k)
      for_vectors(columns, [&](int i, int n) {
        store(panel[k] + i, load(own + k * outputs + column + i, n));
      });
  });

  const bool sums = joins && pairs.top_k > 1;
  const int parts = std::min(omp_get_max_threads(), pairs.tokens / 32 + 1);
  in_parts(pairs.tokens, parts, [&](int, int first_token, int end_token) {
    const Out results{out, outputs};
    if (sums) std::fill(results[first_token], results[end_token], 0.0f);
    for (int expert = 0; expert < pairs.experts; ++expert) {
      const auto from = [&](int token) {
        return std::lower_bound(pairs.order + pairs.starts[expert],
                                pairs.order + pairs.starts[expert + 1], token * pairs.top_k);
      };
      const int32_t* end = from(end_token);
      for (auto block = from(first_token); block < end; block += kBlockRows) {
        const int rows = std::min<int>(kBlockRows, end - block);
        const int known = std::min<int>(kBlockRows + kRowsAhead, end - block);
        const float* sources[kBlockRows + kRowsAhead];
        float* targets[kBlockRows + kRowsAhead];
        find_rows(block, known, In{x, inputs}, joins ? 1 : pairs.top_k, sources);
        find_rows(block, known, results, joins ? pairs.top_k : 1, targets);
        for (int panel = 0; panel < panels; ++panel) {
          const int column = panel * kPanel;
          const float* own_bias = bias ? bias + expert * outputs + column : nullptr;
          multiply(
              rows, inputs, std::min(kPanel, outputs - column),
              [&sources](int row, int64_t k) { return sources[row][k]; },
              In{packed[expert * panels + panel], kPanel}.right(),
              [=, &targets](int row, int i, Vec v, int n) {
                if (own_bias) v += load(own_bias + i, n);
                if (shares) v *= shares[block[row]];
                float* to = targets[row] + column + i;
                sums ? add_to(to, v, n) : store(to, v, n);
              },
              [&](int row, int count) {
                for (int i = row + kRowsAhead; i < std::min(row + kRowsAhead + count, known); ++i) {
                  if (panel == 0) prefetch(sources[i], inputs);
                  prefetch(targets[i] + column, std::min(kPanel, outputs - column));
                }
              });
        }
      }
    }
  });
}

// The gradients of `project`'s weight, as [experts, inputs, outputs], and of its bias. `x` must
// already be multiplied by the shares.
inline void weight_gradients(Pairs pairs, const float* x, int inputs, const float* upstream,
                             int outputs, const float* shares, bool joins, float* weight,
                             float* bias) {
  const int wanted = omp_get_max_threads() > 1 ? 2 * omp_get_max_threads() : 1;
  const int slices = std::min((wanted + pairs.experts - 1) / pairs.experts, inputs / 24 + 1);
  in_parallel(pairs.experts * slices, [&](int task) {
    const int expert = task / slices, slice = task % slices;
    const int first = inputs * slice / slices, count = inputs * (slice + 1) / slices - first;
    const Out own{weight + (int64_t(expert) * inputs + first) * outputs, outputs};
    float* own_bias = bias && slice == 0 ? bias + expert * outputs : nullptr;
    std::fill(own[0], own[count], 0.0f);
    if (own_bias) std::fill_n(own_bias, outputs, 0.0f);
    const int32_t* end = pairs.order + pairs.starts[expert + 1];
    for (auto block = pairs.order + pairs.starts[expert]; block < end; block += kBlockRows) {
      const int rows = std::min<int>(kBlockRows, end - block);
      const int known = std::min<int>(2 * kBlockRows, end - block);
      const float *sources[2 * kBlockRows], *gradients[2 * kBlockRows];
      find_rows(block, known, In{x + first, inputs}, joins ? 1 : pairs.top_k, sources);
      find_rows(block, known, In{upstream, outputs}, joins ? pairs.top_k : 1, gradients);
      int fetched = rows;
      multiply(
          count, rows, outputs, [&sources](int input, int64_t k) { return sources[k][input]; },
          [&gradients](int64_t k) { return gradients[k]; }, own.added(),
          [&](int, int tile) {
            for (const int until = std::min(fetched + tile, known); fetched < until; ++fetched) {
              prefetch(sources[fetched], count);
              prefetch(gradients[fetched], outputs);
            }
          });
      if (!own_bias) continue;
      for_vectors(outputs, [&](int i, int n) {
        Vec total{};
        for (int row = 0; row < rows; ++row)
          total += load(gradients[row] + i, n) * (shares ? shares[block[row]] : 1.0f);
        add_to(own_bias + i, total, n);
      });
    }
  });
}

// The gradient through the shares of a joining `project`. On entry `gradient` [pairs, inputs] is
// the upstream one times the transposed weight, and on return it is that of x. `shared_x` is x
// times the shares, for `weight_gradients`. `slopes`, if given, are those of the activation that
// made x, and the gradient is taken through it too.
inline void share_gradients(Pairs pairs, const int32_t* chosen, const float* x, const float* slopes,
                            int inputs, const float* upstream, const float* bias, int outputs,
                            const float* shares, float* gradient, float* shared_x,
                            float* of_shares) {
  for_rows(pairs.tokens, [=](int64_t token) {
    for (int64_t pair = token * pairs.top_k; pair < (token + 1) * pairs.top_k; ++pair) {
      const float share = shares[pair];
      Vec total{};
      for_vectors(inputs, [&](int i, int n) {
        const int64_t at = pair * inputs + i;
        const Vec own = load(gradient + at, n), value = load(x + at, n);
        total += own * value;
        store(gradient + at, slopes ? own * share * load(slopes + at, n) : own * share, n);
        store(shared_x + at, value * share, n);
      });
      if (bias)
        for_vectors(outputs, [&](int i, int n) {
          total += load(upstream + token * outputs + i, n) *
                   load(bias + chosen[pair] * outputs + i, n);
        });
      of_shares[pair] = sum(total);
    }
  });
}

}  // namespace sut::training
