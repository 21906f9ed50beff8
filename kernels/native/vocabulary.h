// From halted decoder rows to their next tokens: the backend's `emit`.
#pragma once

#include <optional>
#include <vector>

#include "preview.h"
#include "sampler.h"
#include "stack.h"

namespace sut {

// The output embedding: a matrix, or if it is large a table with a preview.
struct OutputWeights {
  Matrices matrix;
  const TokenTable* table = nullptr;
  std::optional<Preview> preview;

  int size() const { return table ? table->size() : matrix.outputs(); }
  int width() const { return table ? table->width() : matrix.inputs(); }
};

class Vocabulary {
 public:
  Vocabulary(OutputWeights weights, Stack& decoder, const Searches& searches,
             const SampledTokens& sampled, SpecialTokens special, Compute& compute);

  int size() const { return w_.size(); }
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
    std::vector<float> values;
  };

  // A row that is to emit, and the number of its record.
  struct Emitter {
    int row, record;
  };

  void emit_rows(const std::vector<Emitter>& emitters, bool previewed);
  void emit_exactly(Emitter emitter, float* logits, Scratch& scratch);
  void emit_from_preview(Emitter emitter, int i, int thread);
  Candidate choose_listed(int row, const std::vector<Candidate>& listed) const;
  void record_likeliest(int record, const Candidate* likeliest, int count, Normaliser normaliser);
  void record(Emitter emitter, int token, float log_prob);
  bool is_end(int token) const;
  Candidate choose(int row, float* logits, int likeliest, Normaliser normaliser, Scratch& scratch);
  void penalise(int row, float* logits, Normaliser normaliser, Scratch& scratch);

  OutputWeights w_;
  Stack& decoder_;
  Searches searches_;
  SampledTokens sampled_;
  SpecialTokens special_;
  Compute& compute_;
  std::vector<Emitter> exact_, previewed_;
  Table<float> outputs_, logits_;
  Table<uint8_t> output_bytes_;
  Operand operands_[kProductRows];
  std::vector<Scratch> scratch_;  // per thread
};

}  // namespace sut
