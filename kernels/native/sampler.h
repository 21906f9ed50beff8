// Ranking and sampling among one row's scores, in time linear in the vocabulary.
#pragma once

#include <vector>

#include "ops.h"

namespace sut {

// The higher score ranks first, and of equal scores the lower id.
struct Candidate {
  float score;
  int id;
  bool operator<(const Candidate& other) const {
    return score != other.score ? score > other.score : id < other.id;
  }
};

// Holds scratch, so each thread has its own. No score may be NaN.
class Sampler {
 public:
  Sampler(const Ops& ops, int size) : ops_(ops), size_(size) {}

  // The `count` first candidates, in order. They last until the next call.
  const std::vector<Candidate>& likeliest(const float* scores, int count);

  // `peak` is the highest score. A `top_k` of 0 keeps all.
  int sample(const float* scores, float peak, float temperature, float uniform);
  int sample_truncated(const float* scores, float peak, float temperature, int top_k, float top_p,
                       float uniform);

 private:
  void gather_first(const float* scores, int count);
  double gather_near_cut(const float* scores, float top_p);
  Candidate last_kept(double mass);
  double drop_after(const float* scores, Candidate last);
  int walk(int first_id, double running, double goal) const;

  const Ops& ops_;
  int size_;
  std::vector<float> weights_;  // by id: the tempered probability, over the peak's
  std::vector<Candidate> gathered_;
  std::vector<double> block_masses_;
};

}  // namespace sut
