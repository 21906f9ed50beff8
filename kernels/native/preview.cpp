#include "preview.h"

#include <algorithm>
#include <cmath>

namespace sut {
namespace {

// A task's signs stay in the cache for all of the rows, and a few rows' bases between two passes.
constexpr int kTaskTokens = 16 * kSignBlock;

}  // namespace

Preview::Preview(PreviewWeights weights, const TokenTable& table, Compute& compute)
    : w_(std::move(weights)),
      table_(table),
      compute_(compute),
      padded_size_(int(round_up(table.size(), kEstimatesMultiple))),
      coordinates_(kProductRows, w_.basis.outputs()),
      estimates_(kProductRows, padded_size_),
      bases_(compute.pool.threads() * kSignRows, kTaskTokens),
      values_(compute.pool.threads(), padded_size_),
      entries_(kProductRows, 4 * w_.signs.width),
      principal_bytes_(kProductRows, round_up(w_.principal.inputs(), kSpan)),
      scratch_(compute.pool.threads(), {std::vector<int32_t>(2 * padded_size_), {}}) {}

void Preview::estimate(const Operand* rows, int count) {
  if (count == 0) return;
  float* coordinates[kProductRows];
  for (int i = 0; i < count; ++i) coordinates[i] = coordinates_[i];
  compute_.dense(w_.basis, rows, coordinates, count);
  compute_.rows(count, kElementCost * w_.signs.width, [&](int i, int) { prepare(i); });
  const int64_t macs = int64_t(count) * table_.size() * w_.signs.width / 4;
  compute_.pool.run(divide_up(table_.size(), kTaskTokens), macs, [&](int task, int thread) {
    estimate_tokens(task * kTaskTokens, count, thread);
  });
}

// One task's tokens, for `count` rows. Their *bases* are what the principal directions give.
void Preview::estimate_tokens(int first, int count, int thread) {
  const int tokens = std::min(kTaskTokens, table_.size() - first);
  const int blocks = int(round_up(divide_up(tokens, kSignBlock), kSignVectors));
  const MatrixView principal = w_.principal.from_column(first);
  const SignRows signs{w_.signs.signs + size_t(first) * w_.signs.width / 8, w_.signs.sizes + first,
                       w_.signs.width};
  for (int row = 0; row < count; row += kSignRows) {
    const int taken = std::min(kSignRows, count - row);
    float* bases[kSignRows];
    Half* outputs[kSignRows];
    for (int r = 0; r < taken; ++r)
      bases[r] = bases_[thread * kSignRows + r], outputs[r] = estimates_[row + r] + first;
    compute_.ops.product(principal, 0, divide_up(tokens, kPanel), principal_rows_ + row, bases,
                         taken, Activation::kNone);
    compute_.ops.add_signs(signs, blocks, tables_ + row, bases, outputs, taken);
  }
}

void Preview::prepare(int i) {
  const float* x = coordinates_[i];
  const int width = w_.signs.width;
  tables_[i] = compute_.ops.tabulate(x, width, entries_[i]);
  principal_rows_[i] = w_.principal.operand(compute_.ops, x + width, principal_bytes_[i]);
  variances_[i] = w_.sign_error * std::inner_product(x, x + width, x, 0.0f);
}

ScoredTokens& Preview::score_best(int i, const Operand& row, int thread) {
  auto& [ids, scored] = scratch_[thread];
  float* values = values_[thread];
  std::fill(estimates_[i] + table_.size(), estimates_[i] + padded_size_, kHalfMinusInfinity);
  const auto [found, log_rest] =
      compute_.ops.shortlist(estimates_[i], padded_size_, w_.shortlist, values, ids.data());
  table_.score(compute_.ops, row, ids.data(), found, values);
  scored.tokens.resize(found);
  for (int at = 0; at < found; ++at) scored.tokens[at] = {values[at], ids[at]};
  // The errors are close to normal, so on average they multiply exp(logit) by exp(variance / 2).
  scored.log_rest = log_rest + variances_[i] / 2;
  return scored;
}

}  // namespace sut
