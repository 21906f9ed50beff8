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

enum class Activation { kNone, kGelu, kGeluTanh, kRelu, kSwish, kTanh };

using Half = uint16_t;  // the bits of a float16

// float32: [panel][input][kPanel]. int8: [panel][input / kGroup][kPanel][kGroup]. Zero-padded.
struct MatrixView {
  const void* data;
  const float* bias;    // per column
  const float* scales;  // per column; null for float32
  const float* sums;    // per column: the sum of its int8 weights
  int inputs;
  int outputs;
};

// One input row: floats, or for an int8 matrix bytes that stand for scale * byte + offset.
struct Operand {
  const void* data;
  float scale;
  float offset;
};

// All of one row's queries against its keys.
struct AttentionJob {
  const float* queries;          // [top_k][heads * head_width]
  const void* const* entries;    // [keys]: keys, then values
  bool half;                     // whether the entries are float16
  const float* const* relative;  // [keys]: added to the keys; or null
  const float* score_bias;       // [heads][score_bias_stride]: added to each key's score; or null
  int score_bias_stride;
  float scale;
  float* scores;  // scratch: 2 * (keys rounded up to 8)
  float* result;  // like queries
  int keys, top_k, heads, head_width;
};

struct Ops {
  const char* name;
  // outputs[r][c] = activation(rows[r] . column c + bias[c]), for panels [first, last).
  void (*product)(const MatrixView&, int first, int last, const Operand* rows,
                  float* const* outputs, int count, Activation);
  // `bytes` needs room for n rounded up to kSpan.
  Operand (*quantise)(const float* x, int n, uint8_t* bytes);
  // A layer norm; with a null bias, an RMS norm.
  void (*normalise)(const float* x, const float* weight, const float* bias, float epsilon, int n,
                    float* out);
  // out = base + factor * x. `out` may be `base`.
  void (*add_scaled)(const float* base, float factor, const float* x, int n, float* out);
  void (*multiply)(float* x, const float* factors, int n);
  void (*to_half)(const float* x, int n, Half* out);
  void (*from_half)(const Half* x, int n, float* out);
  void (*attend)(const AttentionJob&);
  // The first of the largest. Always a valid index, whatever the values.
  int (*arg_max)(const float* x, int n);
  // The sum of exp((x - shift) * factor). The terms are stored in `out`, unless it is null.
  float (*sum_exp)(const float* x, int n, float shift, float factor, float* out);
};

extern const Ops kPortableOps;
extern const Ops kAvx2Ops;

}  // namespace sut
