// The packed weights, and raw views of the caller's buffers (see sut_kernels/state.py).
#pragma once

#include <cstdint>
#include <vector>

#include "matrix.h"

namespace sut {

constexpr int kMaxDistance = 63, kRelativeCentre = 64;
constexpr float kRouterEpsilon = 1e-6f;

enum Status : int32_t { kFree, kEntering, kLive, kEmitting, kStopped };
constexpr int32_t kNeverEmits = -1;

template <class T>
struct Grid {
  T* data;
  int rows, columns;
  T* operator[](int64_t row) const { return data + row * columns; }
};

// Rows of float32 or float16: an embedding, or one layer of the cache.
struct StoredRows {
  char* data = nullptr;
  int width = 0;
  bool half = false;

  void* operator[](int64_t row) const { return data + row * width * (half ? 2 : 4); }
};

struct Norm {
  const float* weight = nullptr;  // null: no norm here
  const float* bias = nullptr;    // null: an RMS norm
  float epsilon = 0;

  // The normalised row, which is `out`, or `x` itself if there is no norm.
  const float* apply(const Ops& ops, const float* x, int n, float* out) const {
    if (!weight) return x;
    ops.normalise(x, weight, bias, epsilon, n, out);
    return out;
  }
};

// A router or a halting gate.
struct Scorer {
  Matrices hidden;  // may be empty
  Matrices scores;  // always float32
  Activation activation = Activation::kTanh;
};

struct Sublayer {
  enum Kind { kSelfAttention, kCrossAttention, kFeedForward } kind;
  Norm before, after;  // one of the two is set
  Scorer router;       // empty in a dense sublayer
  int top_k = 1;
  Matrices in, out;  // query and output, or up and down

  Matrices multiplier;  // of a gated feed-forward
  Activation activation = Activation::kNone;

  Matrices key_value;
  StoredRows entries;  // this layer's part of the cache
  int heads = 0, head_width = 0;
  float scale = 1;
  const float* relative = nullptr;  // [129][heads * head_width], or null

  bool routed() const { return !router.scores.empty(); }
};

using Layer = std::vector<Sublayer>;

struct StackWeights {
  int width, loops, max_positions;
  bool causal;
  float embedding_scale;
  StoredRows embedding;
  const float* positions;   // [max_positions][width]
  const float* score_bias;  // [heads][2 * max_positions - 1], or null
  std::vector<Layer> layers;
  Scorer gate;  // empty without halting
  Norm gate_norm, final_norm;
};

struct StackState {
  int32_t *status, *token, *position, *seq_slot, *loop, *max_loops, *source_length;
  int32_t *min_position, *last_position;
  float *log_floor, *log_remaining, *temperature;
  Grid<float> raw, settled, mixture;
  Grid<int32_t> kv_slots, source_entries;
  int32_t* slot_loops;
  Grid<int64_t> assignments;

  int capacity() const { return raw.rows; }
  int kv_slot(int row) const { return kv_slots[seq_slot[row]][position[row]]; }
};

struct SampledTokens {
  const float* uniforms;
  int32_t* tokens;
  float* log_probs;
};

struct SpecialTokens {
  int end, pad;
};

}  // namespace sut
