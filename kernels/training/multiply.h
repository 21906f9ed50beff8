// The one matrix product under every operation. Its operands are functions, so that rows can be
// gathered, scattered and transposed without a copy.
#pragma once

#include "simd.h"

namespace sut::training {

constexpr int kPanelVectors = kLanes == 16 ? 4 : 2;  // with six rows, they fill the registers
constexpr int kPanel = kPanelVectors * kLanes;

struct Nothing {
  void operator()(int, int) const {}
};

SUT_INLINE void prefetch(const float* row, int width) {
  for (int i = 0; i < width; i += 16) __builtin_prefetch(row + i);  // 16 floats fill a cache line
}

// The columns from `column` on, of which the last vector has `tail`.
template <int kVectors, bool kWhole, class Left, class Right, class Put, class Ahead>
SUT_INLINE void multiply_panel(int rows, int depth, int column, int tail, Left left, Right right,
                               Put put, Ahead ahead) {
  constexpr int kRows = kVectors > 2 || kVectors == kPanelVectors ? 6 : 8;
  for (int row = 0; row < rows; row += kRows) {
    ahead(row, kRows);
    int own[kRows];  // a short last tile repeats its last row, and drops the copies
    Vec sums[kRows][kVectors];
    SUT_UNROLLED_FOR(int i = 0; i < kRows; ++i) {
      own[i] = std::min(row + i, rows - 1);
      SUT_UNROLLED_FOR(int v = 0; v < kVectors; ++v) sums[i][v] = Vec{};
    }
    for (int64_t k = 0; k < depth; ++k) {
      const float* from = right(k) + column;
      Vec values[kVectors];
      SUT_UNROLLED_FOR(int v = 0; v < kVectors; ++v)
        values[v] = kWhole || v + 1 < kVectors ? load(from + v * kLanes)
                                               : load(from + v * kLanes, tail);
      SUT_UNROLLED_FOR(int i = 0; i < kRows; ++i) {
        const Vec factor = splat(left(own[i], k));
        SUT_UNROLLED_FOR(int v = 0; v < kVectors; ++v) sums[i][v] += factor * values[v];
      }
    }
    SUT_UNROLLED_FOR(int i = 0; i < kRows; ++i) {
      if (row + i >= rows) break;
      SUT_UNROLLED_FOR(int v = 0; v < kVectors; ++v)
        put(row + i, column + v * kLanes, sums[i][v], kWhole || v + 1 < kVectors ? kLanes : tail);
    }
  }
}

// Multiplies [rows, depth] by [depth, columns]. left(row, k) is a value, right(k) points to a row,
// and put(row, column, values, lanes) receives the result. ahead(row, count) is called before each
// tile of rows, to prefetch what later ones need.
template <int kVectors = kPanelVectors, class Left, class Right, class Put, class Ahead = Nothing>
void multiply(int rows, int depth, int columns, Left left, Right right, Put put, Ahead ahead = {},
              int column = 0) {
  constexpr int kWidth = kVectors * kLanes;
  for (; column + kWidth <= columns; column += kWidth)
    multiply_panel<kVectors, true>(rows, depth, column, kLanes, left, right, put, ahead);
  const int tail = columns - column - (kWidth - kLanes);
  if (tail > 0)
    return multiply_panel<kVectors, false>(rows, depth, column, tail, left, right, put, ahead);
  if constexpr (kVectors > 1)
    if (column < columns)
      multiply<kVectors - 1>(rows, depth, columns, left, right, put, ahead, column);
}

// A matrix whose rows are `stride` floats apart, as each kind of operand.
template <class Float>
struct Rows {
  Float* data;
  int64_t stride;

  Float* operator[](int64_t row) const { return data + row * stride; }
  auto left() const { return [*this](int row, int64_t k) { return (*this)[row][k]; }; }
  auto transposed() const { return [*this](int row, int64_t k) { return (*this)[k][row]; }; }
  auto right() const { return [*this](int64_t k) { return (*this)[k]; }; }
  auto stored() const {
    return [*this](int row, int column, Vec v, int n) { store((*this)[row] + column, v, n); };
  }
  auto added() const {
    return [*this](int row, int column, Vec v, int n) { add_to((*this)[row] + column, v, n); };
  }
};
using In = Rows<const float>;
using Out = Rows<float>;

inline void transpose(In from, int rows, int columns, Out to) {
  int row = 0;
  for (; row + 4 <= rows; row += 4) {
    int column = 0;
    for (; column + 4 <= columns; column += 4) {
      __m128 tile[4];
      for (int i = 0; i < 4; ++i) tile[i] = _mm_loadu_ps(from[row + i] + column);
      _MM_TRANSPOSE4_PS(tile[0], tile[1], tile[2], tile[3]);
      for (int i = 0; i < 4; ++i) _mm_storeu_ps(to[column + i] + row, tile[i]);
    }
    for (; column < columns; ++column)
      for (int i = 0; i < 4; ++i) to[column][row + i] = from[row + i][column];
  }
  for (; row < rows; ++row)
    for (int column = 0; column < columns; ++column) to[column][row] = from[row][column];
}

}  // namespace sut::training
