// From halted decoder rows to their next tokens: the backend's `emit`.
#pragma once

#include <vector>

#include "sampler.h"
#include "stack.h"

namespace sut {

class Vocabulary {
 public:
  Vocabulary(Matrices embedding, Stack& decoder, const Searches& searches,
             const SampledTokens& sampled, SpecialTokens special, Compute& compute);

  int size() const { return embedding_.outputs(); }
  void emit(int bound);

 private:
  struct Normaliser {
    float peak, log_total;
    float log_prob(float logit) const { return (logit - peak) - log_total; }
  };

  struct Scratch {
    Sampler sampler;
    // The logits that penalties and biases changed, as they were. A token's first is the model's.
    std::vector<Candidate> originals;
    std::vector<int> uses;  // by id; all 0 between rows
  };

  void emit_row(int row, int record, float* logits, Scratch& scratch);
  Candidate choose(int row, float* logits, int likeliest, Normaliser normaliser, Scratch& scratch);
  void penalise(int row, float* logits, Normaliser normaliser, Scratch& scratch);

  Matrices embedding_;
  Stack& decoder_;
  Searches searches_;
  SampledTokens sampled_;
  SpecialTokens special_;
  Compute& compute_;
  std::vector<int32_t> emitting_;
  Table<float> logits_;
  std::vector<Scratch> scratch_;  // per thread
};

}  // namespace sut
