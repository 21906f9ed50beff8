// From halted decoder rows to log-probabilities and next tokens.
#pragma once

#include <vector>

#include "stack.h"

namespace sut {

class Vocabulary {
 public:
  Vocabulary(Matrices embedding, Stack& decoder, const SampledTokens& sampled,
             SpecialTokens special, Compute& compute);

  int size() const { return embedding_.outputs(); }
  void emit(int bound);
  void log_probs(const int32_t* rows, int count, float* out);  // out is [count][size]
  // `values` and `ids` are [count][wanted].
  void likeliest(const int32_t* rows, int count, int wanted, float* values, int32_t* ids);

 private:
  // The log-probability of a logit x is (x - peak) - log_total.
  struct Normaliser {
    float peak, log_total;
  };

  // Calls body(index, logits, thread) for each of the rows, a chunk of logits at a time.
  template <class Body>
  void with_logits(const int32_t* rows, int count, const Body& body);
  Normaliser normaliser(const float* logits, int likeliest) const;
  void choose(int row, float* logits, float* scratch);
  int sample(const float* logits, float peak, float temperature, float uniform,
             float* scratch) const;

  Matrices embedding_;
  Stack& decoder_;
  SampledTokens sampled_;
  SpecialTokens special_;
  Compute& compute_;
  std::vector<int32_t> emitting_;
  std::vector<float*> targets_;
  Table<float> logits_, scratch_;
};

}  // namespace sut
