// Estimates every token's logit cheaply, so that only a shortlist of the likeliest need be scored.
// sut_kernels/preview.py has the method.
#pragma once

#include <vector>

#include "sampler.h"
#include "token_table.h"

namespace sut {

struct PreviewWeights {
  Matrices basis;      // from a row of the table to what meets the signs, and then `principal`
  Matrices principal;  // from the principal directions to the tokens
  SignRows signs;
  float sign_error;  // the variance of what a sign misses
  int shortlist;     // its length
};

// The tokens of a shortlist, with their exact logits, in no order.
struct ScoredTokens {
  std::vector<Candidate> tokens;
  float log_rest;  // an estimate of the logarithm of the sum of exp(logit) over all other tokens
};

class Preview {
 public:
  Preview(PreviewWeights weights, const TokenTable& table, Compute& compute);

  // Estimates the logits of up to kProductRows of the table's operands.
  void estimate(const Operand* rows, int count);

  // Those of row `i`, by token.
  Half* estimates(int i) const { return estimates_[i]; }

  // Scores the best of the estimates for row `i`, leaving out any that are minus infinity. The
  // result lasts until this thread's next call.
  ScoredTokens& score_best(int i, const Operand& row, int thread);

 private:
  struct Scratch {
    std::vector<int32_t> ids;
    ScoredTokens scored;
  };

  void estimate_tokens(int first, int count, int thread);
  void prepare(int i);

  PreviewWeights w_;
  const TokenTable& table_;
  Compute& compute_;
  int padded_size_;
  Table<float> coordinates_;
  Table<Half> estimates_;
  Table<float> bases_, values_;  // kSignRows for each thread, and one
  Table<uint8_t> entries_, principal_bytes_;
  SignTables tables_[kProductRows];
  Operand principal_rows_[kProductRows];
  float variances_[kProductRows];  // of the errors of a row's estimates
  std::vector<Scratch> scratch_;   // per thread
};

}  // namespace sut
