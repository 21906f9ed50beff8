// The vectorised inner loops, as a table of functions with one copy per instruction set.
//
// Each sums a row in a fixed order, so a result never depends on what shares its batch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "formats.h"

namespace sut {

constexpr int kStreams = 4, kTileKeys = 4;  // the sides of a tile of attention's scores
constexpr int kKeysAhead = 16;              // how far ahead of its reading attention fetches
constexpr int kMaxDistance = 63, kRelativeCentre = 64;

enum class Activation { kNone, kGelu, kGeluTanh, kRelu, kSwish, kTanh };

using Half = uint16_t;  // the bits of a float16
constexpr Half kHalfMinusInfinity = 0xfc00;

// How a checkpoint holds its numbers.
enum class SourceType { kFloat32, kFloat16, kBfloat16 };

// Up to kPanel columns of a checkpoint's matrix.
struct SourcePanel {
  const void* data;
  SourceType type;
  int64_t input_stride, column_stride;
  int inputs, columns;
};

struct MatrixView {
  const void* data;
  const float* bias;    // per column
  const float* scales;  // per column; null for float32
  const float* sums;    // per column: the sum of its int8 weights
  int inputs;
  int outputs;
  Format format;
  const MatrixView* next = nullptr;  // the one to start fetching as a product with this one ends
};

// One input row: floats, or for an int8 matrix integers that stand for scale * integer + offset.
struct Operand {
  const void* data;
  float scale = 1;
  float offset = 0;
  int byte_sum = 0;  // only where weights have an offset
  // If the row may be mostly zeros, this lists the inputs that are not. For kSparseInt8, `data`
  // then has only the levels of those.
  const int32_t* lines = nullptr;
  int line_count = 0;
};

constexpr size_t sparse_room(size_t inputs) { return 2 * inputs + kGroup; }

// The queries of several rows that attend to the same keys. Each row has `top_k` of them.
struct AttentionJob {
  const float* const* queries;  // [rows * top_k], each [heads * head_width]
  float* const* results;        // likewise; they may be the queries
  const void* const* entries;   // [keys]: keys, then values
  Storage storage;              // of the entries. In blocks, a head is a whole number of them.
  const int* positions;         // [rows]
  const float* relative;        // [129][heads * head_width], added to keys by distance; or null
  const float* score_bias;      // [heads][score_bias_stride], at distance 0; or null
  int score_bias_stride;
  float scale;
  float* scores;  // scratch: [attention_scratch(heads, keys)]
  int rows, keys, top_k, heads, head_width;
  const float* shaping = nullptr;  // [heads][3]: shares of the identity, softmax and uniform
  // Up to kKeysAhead entries of the job that is likely to follow, to be fetched as this one ends.
  const void* const* next_entries = nullptr;
  int next_keys = 0;
};

constexpr size_t attention_scratch(size_t heads, size_t keys) {
  return heads * kStreams * (keys / kTileKeys + 2) * kTileKeys;
}

// Rows of one sequence attend to one head of its keys, each as far as its own position.
struct CausalJob {
  float* const* queries;       // [count], each [head_width]; the results replace them
  const int* key_counts;       // [count], never falling
  const void* const* entries;  // [the last of key_counts]
  bool half;                   // whether the entries are float16
  int key_column, value_column;
  float scale;
  float* scratch;  // [causal_scratch(count, head_width)]
  int count, head_width;
};

constexpr int kCausalKeys = 64;     // in one block of the online softmax
constexpr int kCausalColumns = 32;  // a head's width is padded to a multiple of this

constexpr size_t causal_scratch(size_t count, size_t head_width) {
  const size_t width = head_width + kCausalColumns;
  return count * (2 * width + kCausalKeys + 3) + width * kCausalKeys;
}

// An output embedding, with a row of `stride` levels for each token.
struct TokenRows {
  const int8_t* levels;
  const float *scales, *bias;
  int stride;  // a multiple of 32
};

constexpr int kSignBlock = 64;      // tokens whose signs lie side by side
constexpr int kSignVectors = 2;     // in a tile, so the blocks must come in multiples of this
constexpr int kSignRows = 8;        // the most rows that meet the signs at once
constexpr int kShortlistFold = 16;  // A shortlist may hold up to one in this many tokens.
constexpr int kEstimatesMultiple = 64 * kShortlistFold;  // A row of estimates is padded to this.

// For each block, a line for every eight inputs. Byte 4c + k of a line belongs to the block's token
// 16k + c, and a bit is set where its weight is positive.
struct SignRows {
  const uint8_t* signs;
  const float* sizes;  // per token: the mean size of its weights
  int width;           // a multiple of 32
};

// For every four inputs of a row, their 16 sums under each choice of signs. The row's product with
// a token's signs is `step` times the total of the entries that they pick, plus `offset`.
struct SignTables {
  const uint8_t* entries;
  float step, offset;
};

struct Shortlist {
  int count;
  float log_rest;  // roughly, the logarithm of the sum of exp(value) over those not listed
};

struct Ops {
  const char* name;
  // outputs[r][c] = activation(rows[r] . column c + bias[c]), for panels [first, last).
  void (*product)(const MatrixView&, int first, int last, const Operand* rows,
                  float* const* outputs, int count, Activation);
  // `bytes` needs room for n rounded up to kSpan.
  Operand (*quantise)(const float* x, int n, uint8_t* bytes);
  // For a W8A16 matrix, which needs twice that room.
  Operand (*quantise_w8a16)(const float* x, int n, uint8_t* bytes);
  // For a kSparseInt8 matrix. `bytes` and `lines` need room for sparse_room(n).
  Operand (*quantise_sparse)(const float* x, int n, uint8_t* bytes, int32_t* lines);
  // For a float32 matrix, which then skips the zeros. `lines` needs room for n.
  Operand (*list_inputs)(const float* x, int n, int32_t* lines);
  // A layer norm; with a null bias, an RMS norm.
  void (*normalise)(const float* x, const float* weight, const float* bias, float epsilon, int n,
                    float* out);
  // out = base + factor * x. `out` may be `base`.
  void (*add_scaled)(const float* base, float factor, const float* x, int n, float* out);
  void (*multiply)(float* x, const float* factors, int n);
  void (*store_row)(const float* x, int n, Storage, void* out);
  void (*from_half)(const Half* x, int n, float* out);
  // Applies RoPE to one head of n values in place, from a row of cosines and then sines.
  void (*rotate)(float* x, const float* rope, int n);
  void (*attend)(const AttentionJob&);
  void (*attend_causally)(const CausalJob&);
  // The first of the largest. Always a valid index, whatever the values.
  int (*arg_max)(const float* x, int n);
  // The sum of exp((x - shift) * factor). The terms are stored in `out`, unless it is null.
  float (*sum_exp)(const float* x, int n, float shift, float factor, float* out);
  // The index of the first value from `low` to `high`, or n if there is none.
  int (*find_within)(const float* x, int n, float low, float high);
  // Sets weights[i] to 0 wherever x[i] < least, and returns the sum of the weights.
  float (*keep_from)(const float* x, int n, float least, float* weights);
  // The sum of the values that are at least `least`.
  double (*sum_from)(const float* x, int n, float least);

  // `scratch` has room for the panel's padded inputs by kPanel. `scales` and `sums` are per column.
  // In a strip, `out` is the panel's first byte.
  void (*pack)(const SourcePanel&, Format, float* scratch, uint8_t* out, float* scales,
               float* sums);
  // For an int4 matrix. `bytes` needs room for the row's `InputGroup`s.
  Operand (*quantise_groups)(const float* x, int n, uint8_t* bytes);

  // outputs[r][i] = the logit of token ids[i]. The rows are from `quantise_w8a16`.
  void (*score_tokens)(const TokenRows&, const int32_t* ids, int tokens, const Operand* rows,
                       float* const* outputs, int count);
  // `entries` needs room for 4 * n.
  SignTables (*tabulate)(const float* x, int n, uint8_t* entries);
  // outputs[r][token] = bases[r][token] + its size times rows[r] . its signs
  void (*add_signs)(const SignRows&, int blocks, const SignTables* rows, const float* const* bases,
                    Half* const* outputs, int count);
  // Lists the `wanted` largest of x, but none that is minus infinity. `n` is a multiple of
  // kEstimatesMultiple. `scratch` needs room for n, and `ids` for twice that.
  Shortlist (*shortlist)(const Half* x, int n, int wanted, float* scratch, int32_t* ids);
};

// Those that were built and that this processor runs, the fastest first. Ends with a null.
const Ops* const* available_ops();

}  // namespace sut
