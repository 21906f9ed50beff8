// The layouts in which a matrix's weights are packed, and those of stored rows.
//
// Columns lie in *panels*. A *line* is 64 bytes of a panel, in which each column has four. Panels
// and inputs are padded with zeros.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sut {

constexpr int kLine = 64;   // bytes
constexpr int kPanel = 16;  // output columns that are packed together
constexpr int kGroup = 4;   // int8 inputs that are packed together
// AVX2 multiplies bytes into 16-bit sums, and widening those costs as much as the multiply. So a
// 16-bit lane gathers a whole span first: two products from each of its groups. To make overflow
// impossible, a column is scaled so that in every lane the positive weights add up to no more than
// kMaxLaneSum, and the negative ones likewise (255 * 128 < 2^15). That leaves them about 7 bits.
constexpr int kSpan = 16;
constexpr int kMaxLaneSum = 128;
constexpr int kStripPanels = kLine / kPanel;
constexpr int kInt4Group = 32;  // int4 inputs that share a scale

enum class Format {
  kFloat32,  // [input][kPanel]
  kInt8,     // [input / kGroup][kPanel][kGroup]
  // For rows that are mostly zeros, and never negative. Its panels lie in *strips* of four, with a
  // line for each input, so that a row reads only the lines of its other inputs. A line is
  // [kPanel / 4][panel][4], which `interleave` turns into the lines of kInt8.
  kSparseInt8,
  // [input / 2][kPanel][2]. Its weights have all 8 bits and its inputs 16, so it rounds far less
  // than kInt8, and takes about twice the arithmetic.
  kW8A16,
  // A weight is (nibble - 8) * k * |k| times its column's scale, where k is its group's signed
  // 8-bit *code*. Squaring lets one column have groups of very different sizes. A line of codes,
  // for four groups, comes before those groups' lines. Each of these has eight inputs: four in the
  // low nibbles, and the next four in the high ones.
  kInt4,
  // Eight bits, as two *planes* of kInt4: each group is followed by a group of its rounding errors.
  // It reads the same rows as kInt4, so the two can share their inputs.
  kInt4Twice,
};

// One group of a row that an int4 matrix reads.
struct InputGroup {
  int8_t levels[kInt4Group];
  float scale;
  int32_t correction;  // -8 times the sum of the levels
};

// How the rows of a cache or an embedding hold their numbers.
enum class Storage { kFloat32, kFloat16, kBlocks };

constexpr int kBlockValues = 32;

// Neighbouring numbers in eight bits. Each is its level times the scale.
struct Block {
  int8_t levels[kBlockValues];
  float scale;
};

// These are static because each instruction set compiles them, and its copy must stay its own.

// In blocks, the number of values must be a multiple of kBlockValues.
static constexpr size_t stored_bytes(Storage storage, size_t values) {
  if (storage == Storage::kBlocks) return values / kBlockValues * sizeof(Block);
  return values * (storage == Storage::kFloat16 ? 2 : 4);
}

static constexpr int int4_planes(Format format) {
  return format == Format::kInt4 ? 1 : format == Format::kInt4Twice ? 2 : 0;
}

static constexpr size_t int4_codes_line(size_t group) { return group / 4 * 17; }

static constexpr size_t int4_levels_line(size_t group) {
  return int4_codes_line(group) + 1 + group % 4 * 4;
}

static constexpr int padded_inputs(Format format, int inputs) {
  const int multiple = format == Format::kFloat32 ? 1 : int4_planes(format) ? kInt4Group : kSpan;
  return (inputs + multiple - 1) / multiple * multiple;
}

// Panels that a product works on together. AVX-512 takes two at once.
static constexpr int joined_panels(Format format) {
  return format == Format::kSparseInt8 ? kStripPanels : 2;
}

static constexpr size_t panel_lines(Format format, int inputs) {
  const size_t padded = padded_inputs(format, inputs);
  if (!int4_planes(format)) return format == Format::kFloat32 ? padded : padded / kGroup;
  return int4_levels_line(padded / kInt4Group * int4_planes(format) - 1) + 4;
}

}  // namespace sut
