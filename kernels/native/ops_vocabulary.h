// The products of `TokenTable` and `Preview`. Part of ops.cpp.
#pragma once

#include "ops.h"
#include "simd.h"

namespace sut {
namespace {

constexpr int kTileTokens = 4, kScoredRows = kLanes == 16 ? 6 : 2;  // whose sums the registers hold

// Leaves in sums[r][t] a vector whose lanes add up to the product of row r and token t.
template <int R>
void token_tile(const char* const* tokens, int stride, const Operand* rows, Vec (*sums)[kLanes],
                int first, bool fetches) {
  Bytes tile[R][kTileTokens] = {};
  for (int at = 0; at < stride; at += 2 * kLanes) {
    SUT_UNROLLED_FOR (int t = 0; t < kTileTokens; ++t) {
      if (fetches) __builtin_prefetch(tokens[first + t + kLanes] + at);
      const Bytes weights = pinned(load_shorts(tokens[first + t] + at));
      SUT_UNROLLED_FOR (int r = 0; r < R; ++r) {
        const Words inputs = load_words(static_cast<const char*>(rows[r].data) + 2 * at);
        tile[r][t] = pinned(dot_shorts(tile[r][t], Bytes(inputs), weights));
      }
    }
  }
  SUT_UNROLLED_FOR (int r = 0; r < R; ++r)
    SUT_UNROLLED_FOR (int t = 0; t < kTileTokens; ++t) sums[r][first + t] = Vec(tile[r][t]);
}

template <int R, class... Arguments>
SUT_INLINE void token_rows(int count, Arguments... arguments) {
  if constexpr (R > 1)
    if (count < R) return token_rows<R - 1>(count, arguments...);
  token_tile<R>(arguments...);
}

// The sums are integers, so a logit has the same bits whatever else is scored with it.
void score_tokens(const TokenRows& table, const int32_t* ids, int tokens, const Operand* rows,
                  float* const* outputs, int count) {
  for (int first = 0; first < tokens; first += kLanes) {
    const auto id = [&](int t) { return size_t(ids[first + t < tokens ? first + t : tokens - 1]); };
    const char* levels[2 * kLanes];  // of these tokens, and of the next ones, to be fetched
    for (int t = 0; t < 2 * kLanes; ++t)
      levels[t] = reinterpret_cast<const char*>(table.levels) + id(t) * table.stride;
    for (int t = kLanes; t < 2 * kLanes; ++t)
      __builtin_prefetch(table.scales + id(t)), __builtin_prefetch(table.bias + id(t));
    float scales[kLanes], bias[kLanes];
    for (int t = 0; t < kLanes; ++t) scales[t] = table.scales[id(t)], bias[t] = table.bias[id(t)];
    for (int row = 0; row < count; row += kScoredRows) {
      const int taken = count - row < kScoredRows ? count - row : kScoredRows;
      Vec sums[kScoredRows][kLanes];
      for (int t = 0; t < kLanes; t += kTileTokens)
        token_rows<kScoredRows>(taken, levels, table.stride, rows + row, sums, t, row == 0);
      for (int r = 0; r < taken; ++r) {
        transpose(sums[r]);
        Words total{};
        for (int lane = 0; lane < kLanes; ++lane) total += Words(sums[r][lane]);
        const Operand& x = rows[row + r];
        const Vec product = __builtin_convertvector(Ints(total), Vec) * x.scale + x.offset;
        store(outputs[row + r] + first, fma(product, load(scales), load(bias)), tokens - first);
      }
    }
  }
}

constexpr int kLargestEntry = 31, kEntriesPerByte = 8;  // That many add up within a byte.

SignTables tabulate(const float* x, int n, uint8_t* entries) {
  float reach = 0;
  for (int i = 0; i < n; i += 4) {
    const float sum = __builtin_fabsf(x[i]) + __builtin_fabsf(x[i + 1]) +
                      __builtin_fabsf(x[i + 2]) + __builtin_fabsf(x[i + 3]);
    reach = sum > reach ? sum : reach;
  }
  const float step = 2 * reach / kLargestEntry, factor = step > 1e-30f ? 1 / step : 0;
  float signs[4][16];  // by input and nibble
  for (int k = 0; k < 4; ++k)
    for (int nibble = 0; nibble < 16; ++nibble)
      signs[k][nibble] = nibble >> k & 1 ? factor : -factor;
  for (int i = 0; i < n; i += 4) {
    Ints levels[16 / kLanes];
    for (int v = 0; v < 16 / kLanes; ++v) {
      Vec sum = splat(kLargestEntry / 2.0f);
      for (int k = 0; k < 4; ++k) sum = fma(load(signs[k] + v * kLanes), splat(x[i + k]), sum);
      levels[v] = Ints(min(max(sum, Vec{}), splat(kLargestEntry)) + kRounder) & 0xff;
    }
    store_bytes(entries + 4 * i, levels);
  }
  return {entries, step, -reach * (n / 4)};
}

// Each nibble of signs picks its sum out of a table, so one shuffle does the work of four
// multiplies for every byte of a vector. A tile has kSignVectors of them, from vector `first` on.
template <int R>
void sign_tile(const SignRows& table, int first, const SignTables* rows, const float* const* bases,
               Half* const* outputs) {
  constexpr int kLines = kEntriesPerByte / 2;
  const int lines = table.width / 8;
  const char* signs[kSignVectors];
  int tokens[kSignVectors];
  SUT_UNROLLED_FOR (int v = 0; v < kSignVectors; ++v) {
    const int block = (first + v) * kLanes / kPanel, lane = (first + v) * kLanes % kPanel;
    signs[v] =
        reinterpret_cast<const char*>(table.signs) + size_t(block) * lines * kLine + 4 * lane;
    tokens[v] = block * kSignBlock + lane;
  }
  for (int r = 0; r < R; ++r)
    for (int v = 0; v < kSignVectors; ++v)
      for (int at = 0; at < kSignBlock; at += kLine / sizeof(Half))
        __builtin_prefetch(outputs[r] + tokens[v] + at, /*write=*/1);
  Words even[R][kSignVectors] = {}, odd[R][kSignVectors] = {};  // 16-bit sums of those bytes
  for (int line = 0; line < lines; line += kLines) {
    Words bytes[R][kSignVectors] = {};
    SUT_UNROLLED_FOR (int i = 0; i < kLines; ++i) {
      SUT_UNROLLED_FOR (int v = 0; v < kSignVectors; ++v) {
        const char* at = signs[v] + (line + i) * kLine;
        __builtin_prefetch(at + kSignVectors * lines * kLine);
        const Words low = load_words(at) & 0x0f0f0f0f, high = load_words(at) >> 4 & 0x0f0f0f0f;
        SUT_UNROLLED_FOR (int r = 0; r < R; ++r) {
          const uint8_t* entries = rows[r].entries + 32 * (line + i);
          bytes[r][v] = Words(
              pinned(Bytes(bytes[r][v] + (look_up(entries, low) + look_up(entries + 16, high)))));
        }
      }
    }
    SUT_UNROLLED_FOR (int r = 0; r < R; ++r)
      SUT_UNROLLED_FOR (int v = 0; v < kSignVectors; ++v)
        even[r][v] += bytes[r][v] & 0x00ff00ff, odd[r][v] += bytes[r][v] >> 8 & 0x00ff00ff;
  }
  SUT_UNROLLED_FOR (int r = 0; r < R; ++r) {
    const Vec step = splat(rows[r].step), offset = splat(rows[r].offset);
    SUT_UNROLLED_FOR (int v = 0; v < kSignVectors; ++v) {
      const Words sums[] = {even[r][v] & 0xffff, odd[r][v] & 0xffff, even[r][v] >> 16,
                            odd[r][v] >> 16};
      SUT_UNROLLED_FOR (int byte = 0; byte < 4; ++byte) {
        const int token = tokens[v] + byte * kPanel;
        const Vec sum = fma(__builtin_convertvector(Ints(sums[byte]), Vec), step, offset);
        store(outputs[r] + token, fma(sum, load(table.sizes + token), load(bases[r] + token)));
      }
    }
  }
}

void add_signs(const SignRows& table, int blocks, const SignTables* rows, const float* const* bases,
               Half* const* outputs, int count) {
  for (int first = 0; first < blocks * kPanel / kLanes; first += kSignVectors) {
    int r = 0;
    for (; r + 4 <= count; r += 4) sign_tile<4>(table, first, rows + r, bases + r, outputs + r);
    if (r + 2 <= count) sign_tile<2>(table, first, rows + r, bases + r, outputs + r), r += 2;
    if (r < count) sign_tile<1>(table, first, rows + r, bases + r, outputs + r);
  }
}

}  // namespace
}  // namespace sut
