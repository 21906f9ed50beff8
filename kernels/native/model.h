// The packed weights, and raw views of the caller's buffers (see sut_kernels/state.py).
#pragma once

#include <cstdint>
#include <vector>

#include "matrix.h"
#include "token_table.h"

namespace sut {

constexpr float kRouterEpsilon = 1e-6f;

enum Status : int32_t { kFree, kEntering, kLive, kEmitting, kStopped };
constexpr int32_t kNeverEmits = -1;

template <class T>
struct Grid {
  T* data;
  int rows, columns;
  T* operator[](int64_t row) const { return data + row * columns; }
};

// An embedding, or one layer of the cache.
struct StoredRows {
  char* data = nullptr;
  int width = 0;
  Storage storage = Storage::kFloat32;
  size_t row_bytes = 0;

  void* operator[](int64_t row) const { return data + row * row_bytes; }

  // Stores n values of a row, from `column` on.
  void write(const Ops& ops, int64_t row, int column, const float* x, int n) const {
    ops.store_row(x, n, storage, data + row * row_bytes + stored_bytes(storage, column));
  }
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
  Norm on_output;      // before the residual sum
  Scorer router;       // empty in a dense sublayer
  int top_k = 1;
  bool normalised = true;  // the chosen experts' weights are scaled to add up to 1
  Matrices in, out;        // query and output, or up and down. With no value projection, no `out`

  Matrices up_proj;  // if gated: `in` is then gate_proj, and this multiplies its activations
  Activation activation = Activation::kNone;

  Matrices key_value;
  StoredRows entries;  // this layer's part of the cache
  int heads = 0, head_width = 0, group = 1;
  Norm query_norm, key_norm;
  float scale = 1;
  const float* relative = nullptr;  // [129][heads * head_width], or null
  const float* shaping = nullptr;   // [heads][3], or null

  bool skip = true;           // its input is added to its output
  bool shares_input = false;  // it reads what the sublayer before it read

  bool routed() const { return !router.scores.empty(); }
};

using Layer = std::vector<Sublayer>;

struct StackWeights {
  int width, loops, max_positions;
  bool causal;
  bool exits;  // its halting is `Exit`
  float embedding_scale;
  const TokenTable* tied_table = nullptr;  // if null, the inputs are read from `embedding`
  StoredRows embedding;
  const float* positions;   // [max_positions][width], or null
  const float* rope;        // [max_positions][head_width] with rotary positions, or null
  const float* score_bias;  // [heads][2 * max_positions - 1], or null
  std::vector<Layer> layers;
  Scorer gate;                // empty without halting
  std::vector<Scorer> gates;  // with `LayerExit` halting: of each layer, though the last's is empty
  Norm gate_norm, final_norm;
};

struct StackState {
  int32_t *status, *token, *position, *seq_slot, *loop, *max_loops, *source_length;
  int32_t* last_position;
  float *log_floor, *log_remaining;
  Grid<float> raw, settled, mixture;
  Grid<int32_t> kv_slots, source_entries;
  int32_t* slot_loops;
  Grid<int64_t> assignments;
  const int32_t* tracing;
  Grid<float> traced_halts;
  Grid<int32_t> traced_experts;  // each row's are [loops][routers][most top_k]

  int capacity() const { return raw.rows; }
  int kv_slot(int row) const { return kv_slots[seq_slot[row]][position[row]]; }
};

struct Searches {
  const int32_t *prompt_length, *min_position, *forced, *candidates, *masked, *bias_count, *top_k;
  const int32_t* previewed;
  const float* leniency;
  const float *temperature, *top_p, *repetition_penalty, *presence_penalty, *frequency_penalty;
  Grid<float> uniforms, biases;
  Grid<int32_t> tokens, bias_tokens, masks;
};

struct SampledTokens {
  int32_t* count;
  Grid<int32_t> records;  // a log-probability is stored as its bits
  int32_t* candidates;    // [rank][id, log-probability][record]
};

struct SpecialTokens {
  std::vector<int> ends;
  int pad;  // -1 if there is none
};

}  // namespace sut
