// A large output embedding in 8 bits, with a row for each token, so that any few can be scored.
// If the model ties its embeddings, the inputs are read from here too.
#pragma once

#include <numeric>
#include <vector>

#include "compute.h"

namespace sut {

class TokenTable {
 public:
  // A token's embedding is its levels times its scale, times `deviation`, plus `mean`.
  TokenTable(const TokenRows& rows, const float* mean, const float* deviation, int size, int width)
      : rows_(rows), mean_(mean), deviation_(deviation), width_(width), every_id_(size) {
    std::iota(every_id_.begin(), every_id_.end(), 0);
  }

  int size() const { return int(every_id_.size()); }
  int width() const { return width_; }

  void embed(int token, float* out) const {
    const int8_t* levels = rows_.levels + size_t(token) * rows_.stride;
    const float scale = rows_.scales[token];
    for (int i = 0; i < width_; ++i) out[i] = levels[i] * scale * deviation_[i] + mean_[i];
  }

  // A row as the table reads it, which changes `x`. The mean is left out of the logits, since it
  // would move them all alike.
  Operand operand(const Ops& ops, float* x, uint8_t* bytes) const {
    ops.multiply(x, deviation_, width_);
    return ops.quantise_w8a16(x, width_, bytes);
  }

  void score(const Ops& ops, const Operand& row, const int32_t* ids, int count, float* out) const {
    ops.score_tokens(rows_, ids, count, &row, &out, 1);
  }

  // Every token's logit, for up to kProductRows rows.
  void score_all(Compute& compute, const Operand* rows, float* const* logits, int count) const {
    const int64_t macs = int64_t(count) * size() * width_;
    compute.pool.run(count ? divide_up(size(), kTaskTokens) : 0, macs, [&](int task, int) {
      const int first = task * kTaskTokens, tokens = std::min(kTaskTokens, size() - first);
      float* out[kProductRows];
      for (int r = 0; r < count; ++r) out[r] = logits[r] + first;
      compute.ops.score_tokens(rows_, &every_id_[first], tokens, rows, out, count);
    });
  }

 private:
  static constexpr int kTaskTokens = 1024;

  TokenRows rows_;
  const float *mean_, *deviation_;
  int width_;
  std::vector<int32_t> every_id_;
};

}  // namespace sut
