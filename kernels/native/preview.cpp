#include "preview.h"

#include <algorithm>
#include <cmath>

namespace sut {
namespace {

// A task's signs stay in the cache for all of the rows, and a few rows' logits between two passes.
constexpr int kTaskBlocks = 16;

float log_add(float a, float b) { return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b))); }

}  // namespace

Preview::Preview(PreviewWeights weights, const TokenTable& table, Compute& compute)
    : w_(std::move(weights)),
      table_(table),
      compute_(compute),
      coordinates_(kProductRows, w_.basis.outputs()),
      entries_(kProductRows, 4 * w_.signs.width),
      principal_bytes_(kProductRows, round_up(w_.principal.inputs(), kSpan)),
      scratch_(compute.pool.threads(),
               {std::vector<float>(table.size()), std::vector<int32_t>(table.size()), {}}) {}

void Preview::estimate(const Operand* rows, float* const* logits, int count) {
  if (count == 0) return;
  float* coordinates[kProductRows];
  for (int i = 0; i < count; ++i) coordinates[i] = coordinates_[i];
  compute_.dense(w_.basis, rows, coordinates, count);
  compute_.rows(count, kElementCost * w_.signs.width, [&](int i, int) { prepare(i); });

  constexpr int kPanels = kSignBlock / kPanel;
  const Ops& ops = compute_.ops;
  const int blocks = int(round_up(divide_up(table_.size(), kSignBlock), kSignVectors));
  const int64_t macs = int64_t(count) * table_.size() * w_.signs.width / 4;
  compute_.pool.run(divide_up(blocks, kTaskBlocks), macs, [&](int task, int) {
    const int first = task * kTaskBlocks, last = std::min(blocks, first + kTaskBlocks);
    for (int row = 0; row < count; row += kSignRows) {
      const int taken = std::min(kSignRows, count - row);
      ops.product(w_.principal[0], first * kPanels, std::min(last * kPanels, w_.principal.panels()),
                  principal_rows_ + row, logits + row, taken, Activation::kNone);
      ops.add_signs(w_.signs, first, last, tables_ + row, logits + row, taken);
    }
  });
}

void Preview::prepare(int i) {
  const float* x = coordinates_[i];
  const int width = w_.signs.width;
  tables_[i] = compute_.ops.tabulate(x, width, entries_[i]);
  principal_rows_[i] = w_.principal.operand(compute_.ops, x + width, principal_bytes_[i]);
  variances_[i] = w_.sign_error * std::inner_product(x, x + width, x, 0.0f);
}

ScoredTokens& Preview::score_best(int i, const Operand& row, const float* estimates, int thread) {
  auto& [values, ids, scored] = scratch_[thread];
  auto [found, log_rest] =
      compute_.ops.shortlist(estimates, table_.size(), w_.shortlist, values.data(), ids.data());
  std::vector<Candidate>& tokens = scored.tokens;
  tokens.clear();
  for (int at = 0; at < found; ++at) tokens.push_back({estimates[ids[at]], ids[at]});
  if (found > w_.shortlist) {
    const auto end = tokens.begin() + w_.shortlist;
    std::nth_element(tokens.begin(), end, tokens.end());
    float dropped = 0;
    for (auto at = end; at != tokens.end(); ++at) dropped += std::exp(at->score - end->score);
    log_rest = log_add(log_rest, end->score + std::log(dropped));
    tokens.resize(found = w_.shortlist);
  }
  for (int at = 0; at < found; ++at) ids[at] = tokens[at].id;
  table_.score(compute_.ops, row, ids.data(), found, values.data());
  for (int at = 0; at < found; ++at) tokens[at].score = values[at];
  // The errors are close to normal, so on average they multiply exp(logit) by exp(variance / 2).
  scored.log_rest = log_rest + variances_[i] / 2;
  return scored;
}

}  // namespace sut
