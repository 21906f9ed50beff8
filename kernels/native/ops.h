// The vectorised inner loops, as a table of functions with one copy per instruction set.
//
// Each sums a row in a fixed order, so a result never depends on what shares its batch.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sut {

constexpr int kPanel = 16;  // output columns that are packed together
constexpr int kGroup = 4;   // int8 inputs that are packed together
// AVX2 multiplies bytes into 16-bit sums, and widening those costs as much as the multiply. So a
// 16-bit lane gathers a whole span first: two products from each of its groups. To make overflow
// impossible, a column is scaled so that in every lane the positive weights add up to no more than
// kMaxLaneSum, and the negative ones likewise (255 * 128 < 2^15). That leaves them about 7 bits.
constexpr int kSpan = 16;
constexpr int kMaxLaneSum = 128;

constexpr int kKeyBlock = 16;  // the most keys that attention reads side by side
constexpr int kMaxDistance = 63, kRelativeCentre = 64;

enum class Activation { kNone, kGelu, kGeluTanh, kRelu, kSwish, kTanh };

using Half = uint16_t;  // the bits of a float16

// float32: [panel][input][kPanel]. int8: [panel][input / kGroup][kPanel][kGroup]. Zero-padded.
// W8A16 is [panel][input / 2][kPanel][2]. Its weights have all 8 bits and its inputs 16, so
// it rounds far less, and takes about twice the arithmetic.
struct MatrixView {
  const void* data;
  const float* bias;    // per column
  const float* scales;  // per column; null for float32
  const float* sums;    // per column: the sum of its int8 weights
  int inputs;
  int outputs;
  bool w8a16;
  const MatrixView* next = nullptr;  // the one to start fetching as a product with this one ends
};

// One input row: floats, or for an int8 matrix integers that stand for scale * integer + offset.
struct Operand {
  const void* data;
  float scale = 1;
  float offset = 0;
  int byte_sum = 0;  // only where weights have an offset
  // A *line* is the weights of a panel for one float input, or for one group of bytes. If the row
  // may be mostly zeros, this lists the lines whose inputs are not.
  const int32_t* lines = nullptr;
  int line_count = 0;
};

// The queries of several rows that attend to the same keys. Each row has `top_k` of them.
struct AttentionJob {
  const float* const* queries;  // [rows * top_k], each [heads * head_width]
  float* const* results;        // likewise; they may be the queries
  const void* const* entries;   // [keys]: keys, then values
  bool half;                    // whether the entries are float16
  const int* positions;         // [rows]
  const float* relative;        // [129][heads * head_width], added to keys by distance; or null
  const float* score_bias;      // [heads][score_bias_stride], at distance 0; or null
  int score_bias_stride;
  float scale;
  float*
      scores;  // scratch: [rows * top_k][heads][keys rounded up to kKeyBlock, and one more block]
  int rows, keys, top_k, heads, head_width;
  const float* shaping = nullptr;  // [heads][3]: shares of the identity, softmax and uniform
  // The first few entries of the job that is likely to follow, to be fetched as this one ends.
  const void* const* next_entries = nullptr;
  int next_keys = 0;
};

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

struct Ops {
  const char* name;
  int weight_offset;  // that `product` expects to have been added to every int8 weight
  // outputs[r][c] = activation(rows[r] . column c + bias[c]), for panels [first, last).
  void (*product)(const MatrixView&, int first, int last, const Operand* rows,
                  float* const* outputs, int count, Activation);
  // `bytes` needs room for n rounded up to kSpan.
  Operand (*quantise)(const float* x, int n, uint8_t* bytes);
  // For a W8A16 matrix, which needs twice that room.
  Operand (*quantise_w8a16)(const float* x, int n, uint8_t* bytes);
  // Lists the lines of a row of n inputs, in `lines`, which needs room for all of them.
  void (*list_lines)(Operand&, int n, bool int8, int32_t* lines);
  // A layer norm; with a null bias, an RMS norm.
  void (*normalise)(const float* x, const float* weight, const float* bias, float epsilon, int n,
                    float* out);
  // out = base + factor * x. `out` may be `base`.
  void (*add_scaled)(const float* base, float factor, const float* x, int n, float* out);
  void (*multiply)(float* x, const float* factors, int n);
  void (*to_half)(const float* x, int n, Half* out);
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
};

// Those that were built and that this processor runs, the fastest first. Ends with a null.
const Ops* const* available_ops();

}  // namespace sut
