// A router's choice of experts from its scores, and the gradient of that choice.
#pragma once

#include <cmath>
#include <numeric>

#include "work.h"

namespace sut::training {

// Writes the log-softmax of `scores` [tokens, experts], each token's `chosen` experts and their
// `shares` [tokens, top_k], and the `order` and `starts` of `Pairs`. A vector holds several tokens.
inline void route(const float* scores, int tokens, int experts, int top_k, float epsilon,
                  float* log_probs, int32_t* chosen, float* shares, int32_t* order,
                  int32_t* starts) {
  for_rows(padded(tokens) / kLanes, [=](int64_t group) {
    static thread_local Scratch scratch;
    Vec* probs = reinterpret_cast<Vec*>(scratch.floats(size_t(experts) * kLanes));
    const int64_t first = group * kLanes;
    const int count = std::min<int>(kLanes, tokens - first);
    for (int lane = 0; lane < kLanes; ++lane)
      for (int e = 0; e < experts; ++e)
        probs[e][lane] = scores[(first + std::min(lane, count - 1)) * experts + e];
    Vec top = probs[0], total{}, kept = splat(epsilon);
    for (int e = 1; e < experts; ++e) top = max(top, probs[e]);
    for (int e = 0; e < experts; ++e) total += probs[e] = exp(probs[e] - top);
    for (int choice = 0; choice < top_k; ++choice) {
      Vec best = probs[0];
      Ints expert{};
      for (int e = 1; e < experts; ++e) {
        expert = probs[e] > best ? e + Ints{} : expert;
        best = max(probs[e], best);
      }
      for (int e = 0; e < experts; ++e) probs[e] = expert == e ? splat(-1.0f) : probs[e];
      best /= total;
      kept += best;
      for (int lane = 0; lane < count; ++lane) {
        chosen[(first + lane) * top_k + choice] = expert[lane];
        shares[(first + lane) * top_k + choice] = best[lane];
      }
    }
    for (int lane = 0; lane < count; ++lane) {
      const int64_t token = first + lane;
      const float log_total = top[lane] + std::log(total[lane]);
      for_vectors(experts, [&](int i, int n) {
        const int64_t at = token * experts + i;
        store(log_probs + at, load(scores + at, n) - log_total, n);
      });
      for (int choice = 0; choice < top_k; ++choice) shares[token * top_k + choice] /= kept[lane];
    }
  });

  std::fill_n(starts, experts + 1, 0);
  for (int pair = 0; pair < tokens * top_k; ++pair) ++starts[chosen[pair] + 1];
  std::partial_sum(starts, starts + experts + 1, starts);
  std::vector<int32_t> next(starts, starts + experts);
  for (int pair = 0; pair < tokens * top_k; ++pair) order[next[chosen[pair]]++] = pair;
}

// The gradient of the scores, from those of `route`'s log-probabilities and shares.
inline void route_gradient(const float* log_probs, const int32_t* chosen, const float* shares,
                           int tokens, int experts, int top_k, const float* of_log_probs,
                           const float* of_shares, float* of_scores) {
  for_rows(tokens, [=](int64_t token) {
    const int64_t row = token * experts, pair = token * top_k;
    float mean = 0;
    for (int i = 0; i < top_k; ++i) mean += shares[pair + i] * of_shares[pair + i];
    const auto of_log_prob = [&](int first, int n) {
      Vec v = load(of_log_probs + row + first, n);
      for (int i = 0; i < top_k; ++i) {
        const float through_share = shares[pair + i] * (of_shares[pair + i] - mean);
        v = lanes() == chosen[pair + i] - first ? v + through_share : v;
      }
      return v;
    };
    Vec totals{};
    for_vectors(experts, [&](int i, int n) { totals += of_log_prob(i, n); });
    const float total = sum(totals);
    for_vectors(experts, [&](int i, int n) {
      store(of_scores + row + i, of_log_prob(i, n) - exp(load(log_probs + row + i, n)) * total, n);
    });
  });
}

}  // namespace sut::training
