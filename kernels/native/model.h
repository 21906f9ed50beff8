// The packed weights, and raw views of the caller's buffers (see sut_kernels/state.py).
#pragma once

#include <cstdint>
#include <vector>

#include "matrix.h"

namespace sut {

constexpr int kPadId = 1, kEndId = 2;
constexpr int kMaxDistance = 63, kRelativeCentre = 64;
constexpr float kRouterEpsilon = 1e-6f;

enum Status : int32_t { kFree, kEntering, kLive, kEmitting, kStopped };
constexpr int32_t kNeverEmits = -1;

struct Norm {
  const float* weight = nullptr;  // null: no norm here
  const float* bias = nullptr;

  // The normalised row, which is `out`, or `x` itself if there is no norm.
  const float* apply(const Ops& ops, const float* x, int n, float* out) const {
    if (!weight) return x;
    ops.layer_norm(x, weight, bias, n, out);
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
  Scorer router;
  Matrices in, out;  // query and output experts, or up and down
  int top_k;
};

struct StackWeights {
  int width, steps, heads, head_width;
  bool causal;
  Activation activation;
  float embedding_scale;
  const float* embedding;  // [vocab_size][width]
  const float* positions;  // [max_positions][width]
  const float* relative;   // [129][heads * head_width]
  Matrices key_value;
  std::vector<Sublayer> sublayers;
  Scorer gate;  // empty without halting
  Norm gate_norm, final_norm;

  int entry_width() const { return 2 * heads * head_width; }
};

template <class T>
struct Grid {
  T* data;
  int rows, columns;
  T* operator[](int64_t row) const { return data + row * columns; }
};

struct StackState {
  int32_t *status, *token, *position, *seq_slot, *step, *max_steps, *source_length;
  int32_t *min_position, *last_position;
  float *log_floor, *log_remaining, *temperature;
  Grid<float> raw, settled, mixture, entries;
  Grid<int32_t> kv_slots, source_entries;
  int32_t* kv_slot_steps;
  Grid<int64_t> assignments;

  int capacity() const { return raw.rows; }
  int kv_slot(int row) const { return kv_slots[seq_slot[row]][position[row]]; }
};

struct SampledTokens {
  const float* uniforms;
  int32_t* tokens;
  float* log_probs;
};

}  // namespace sut
