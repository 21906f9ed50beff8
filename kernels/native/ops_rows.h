// Operations on one row. Part of ops.cpp.
#pragma once

#include "ops.h"
#include "simd.h"

namespace sut {
namespace {

Operand quantise(const float* x, int n, uint8_t* bytes) {
  Vec highs = splat(x[0]), lows = highs, zeros{};
  for_vectors(n, [&](int i, int lanes) {
    const Vec v = load(x + i, lanes, x[0]);
    highs = max(highs, v), lows = min(lows, v);
    zeros += v * 0.0f;  // NaN if any value is not finite, which the bytes could not show
  });
  const float low = -largest(-lows), range = largest(highs) - low;
  const Vec factor = splat(range > 1e-30f ? 255.0f / range : 0.0f);
  for_vectors(n, [&](int i, int lanes) {
    const Vec level = fma(load(x + i, lanes, low) - low, factor, splat(0.5f));
    store_bytes(bytes + i, __builtin_convertvector(level, Ints));
  });
  return {bytes, range / 255.0f, low + sum(zeros)};
}

void normalise(const float* x, const float* weight, const float* bias, float epsilon, int n,
               float* out) {
  Vec sums{}, squares{};
  if (bias) for_vectors(n, [&](int i, int lanes) { sums += load(x + i, lanes); });
  const float mean = sum(sums) / n;
  for_vectors(n, [&](int i, int lanes) {
    const Vec centred = load(x + i, lanes, mean) - mean;
    squares = fma(centred, centred, squares);
  });
  const float factor = 1.0f / __builtin_sqrtf(sum(squares) / n + epsilon);
  for_vectors(n, [&](int i, int lanes) {
    const Vec normal = (load(x + i, lanes) - mean) * factor;
    store(out + i, fma(normal, load(weight + i, lanes), bias ? load(bias + i, lanes) : Vec{}),
          lanes);
  });
}

void add_scaled(const float* base, float factor, const float* x, int n, float* out) {
  for_vectors(n, [&](int i, int lanes) {
    store(out + i, fma(splat(factor), load(x + i, lanes), load(base + i, lanes)), lanes);
  });
}

void multiply(float* x, const float* factors, int n) {
  for_vectors(n, [&](int i, int lanes) {
    store(x + i, load(x + i, lanes) * load(factors + i, lanes), lanes);
  });
}

void to_half(const float* x, int n, Half* out) {
  for_vectors(n, [&](int i, int lanes) { store(out + i, load(x + i, lanes), lanes); });
}

void from_half(const Half* x, int n, float* out) {
  for_vectors(n, [&](int i, int lanes) { store(out + i, load(x + i, lanes), lanes); });
}

SUT_INLINE float max_of(const float* x, int n) {
  Vec best = splat(-kInfinity);
  for_vectors(n, [&](int i, int lanes) { best = max(load(x + i, lanes, -kInfinity), best); });
  return largest(best);
}

int arg_max(const float* x, int n) {
  const float best = max_of(x, n);
  int i = 0;
  while (i + kLanes <= n && !any(load(x + i) == best)) i += kLanes;
  while (i < n - 1 && x[i] != best) ++i;
  return i < n ? i : 0;
}

float sum_exp(const float* x, int n, float shift, float factor, float* out) {
  Vec sums{};
  for_vectors(n, [&](int i, int lanes) {
    const Vec terms = exp((load(x + i, lanes, -kInfinity) - shift) * factor);
    if (out) store(out + i, terms, lanes);
    sums += terms;
  });
  return sum(sums);
}

}  // namespace
}  // namespace sut
