#include "sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sut {
namespace {

constexpr int kBlock = 256;  // ids whose weights are summed in float32; larger sums are in double
// Top-p narrows down where the cut lies until about this many tokens are left, or it has tied ones.
constexpr int kFewTokens = 128, kMostPasses = 16;

}  // namespace

const std::vector<Candidate>& Sampler::likeliest(const float* scores, int count) {
  gather_first(scores, count);
  std::sort(gathered_.begin(), gathered_.end());
  return gathered_;
}

int Sampler::sample(const float* scores, float peak, float temperature, float uniform) {
  weights_.resize(size_);
  const float total = ops_.sum_exp(scores, size_, peak, 1 / temperature, weights_.data());
  return walk(0, 0, double(uniform) * total);
}

int Sampler::sample_truncated(const float* scores, float peak, float temperature, int top_k,
                              float top_p, float uniform) {
  weights_.resize(size_);
  ops_.sum_exp(scores, size_, peak, 1 / temperature, weights_.data());
  Candidate last{-INFINITY, size_ - 1};
  if (top_k > 0) {
    gather_first(scores, top_k);
    double total = 0;
    for (const Candidate& candidate : gathered_) total += weights_[candidate.id];
    last = last_kept(top_p * total);
  } else if (top_p < 1) {
    last = last_kept(gather_near_cut(scores, top_p));
  }

  const double goal = uniform * drop_after(scores, last);
  double running = 0;
  int block = 0;
  while (block + 1 < int(block_masses_.size()) && running + block_masses_[block] <= goal)
    running += block_masses_[block++];
  return walk(block * kBlock, running, goal);
}

// Leaves the `count` first candidates in `gathered_`, in no order. Each time that it holds twice
// as many, the worse half goes, and the score needed to get in rises.
void Sampler::gather_first(const float* scores, int count) {
  float least = -INFINITY;
  const auto trim = [&] {
    std::nth_element(gathered_.begin(), gathered_.begin() + (count - 1), gathered_.end());
    gathered_.resize(count);
    least = std::nextafter(gathered_.back().score, INFINITY);
  };
  gathered_.clear();
  for (int id = 0; (id += ops_.find_within(scores + id, size_ - id, least, INFINITY)) < size_;) {
    gathered_.push_back({scores[id], id});
    if (++id < size_ && int(gathered_.size()) == 2 * count) trim();
  }
  trim();
}

// Leaves in `gathered_` a range of weights in which their sum, from the largest down, reaches
// `top_p` of the total. Returns how much of that is wanted from the range.
double Sampler::gather_near_cut(const float* scores, float top_p) {
  const float* weights = weights_.data();
  const double total = ops_.sum_from(weights, size_, 0), goal = top_p * total;
  // All of the weights under `low` together could not make up what is dropped.
  float low = float(0.5 * (total - goal) / size_), high = 2;
  double from_low = total, from_high = 0;
  for (int n = 0; n < kMostPasses && from_low - from_high > kFewTokens * low; ++n) {
    // Halve twice. Then interpolate from the nearer end and overshoot, so both ends close in.
    const double share = (from_low - goal) / (from_low - from_high);
    const double fraction = n < 2 ? 0.5 : std::max(0.02, std::min(share, 1 - share) * 1.5);
    const float middle =
        low * std::pow(high / low, float(share < 0.5 || n < 2 ? fraction : 1 - fraction));
    const double mass = ops_.sum_from(weights, size_, middle);
    if (mass >= goal && mass > 0) {
      low = middle, from_low = mass;
    } else {
      high = middle, from_high = mass;
    }
  }
  high = std::nextafter(high, 0.0f);
  gathered_.clear();
  for (int id = 0; (id += ops_.find_within(weights + id, size_ - id, low, high)) < size_; ++id)
    gathered_.push_back({scores[id], id});
  if (gathered_.empty()) gathered_.push_back({-INFINITY, size_ - 1});  // only rounding can do this
  return goal - from_high;
}

// The candidate of `gathered_` at which, in the order of rank, the weights add up to `mass`.
Candidate Sampler::last_kept(double mass) {
  auto first = gathered_.begin(), end = gathered_.end();
  while (end - first > 1) {
    const auto middle = first + (end - first) / 2;
    std::nth_element(first, middle, end);
    double ahead = 0;
    for (auto at = first; at != middle; ++at) ahead += weights_[at->id];
    if (ahead >= mass) {
      end = middle;
    } else {
      first = middle, mass -= ahead;
    }
  }
  return *first;
}

// Zeroes the weights of all that rank after `last`. Returns the mass that is left.
double Sampler::drop_after(const float* scores, Candidate last) {
  const float above = std::nextafter(last.score, INFINITY);
  float* weights = weights_.data();
  block_masses_.clear();
  for (int first = 0; first < size_; first += kBlock) {
    const int end = std::min(first + kBlock, size_), split = std::clamp(last.id + 1, first, end);
    block_masses_.push_back(
        ops_.keep_from(scores + first, split - first, last.score, weights + first) +
        ops_.keep_from(scores + split, end - split, above, weights + split));
  }
  return std::accumulate(block_masses_.begin(), block_masses_.end(), 0.0);
}

// The id at which the running sum of the weights exceeds `goal`. If rounding keeps it short of
// that, the last id that has any weight.
int Sampler::walk(int id, double running, double goal) const {
  while (id < size_ && running <= goal) running += weights_[id++];
  while (id > 1 && weights_[id - 1] == 0) --id;
  return id - 1;
}

}  // namespace sut
