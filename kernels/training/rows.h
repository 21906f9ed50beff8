// Operations on each row alone: layer norm and the activations.
#pragma once

#include <cmath>

#include "multiply.h"
#include "work.h"

namespace sut::training {

// `moments` [rows, 2] receives each row's mean and the inverse of its deviation.
inline void normalise(const float* x, int rows, int width, const float* weight, const float* bias,
                      float epsilon, float* out, float* moments) {
  in_parts(rows, rows / 64 + 1, [=](int, int begin, int end) {
    // Each pass is over many rows, since a single row's sums would have to wait for one another.
    const In inputs{x, width};
    for (int row = begin; row < end; ++row) {
      Vec total{};
      for_vectors(width, [&](int i, int n) { total += load(inputs[row] + i, n); });
      moments[2 * row] = sum(total) / width;
    }
    for (int row = begin; row < end; ++row) {
      Vec squares{};
      for_vectors(width, [&](int i, int n) {
        const Vec centred = lanes() < n ? load(inputs[row] + i, n) - moments[2 * row] : Vec{};
        squares += centred * centred;
      });
      moments[2 * row + 1] = 1 / std::sqrt(sum(squares) / width + epsilon);
    }
    for (int64_t row = begin; row < end; ++row) {
      const float mean = moments[2 * row], scale = moments[2 * row + 1];
      for_vectors(width, [&](int i, int n) {
        const Vec unit = (load(inputs[row] + i, n) - mean) * scale;
        store(out + row * width + i, unit * load(weight + i, n) + load(bias + i, n), n);
      });
    }
  });
}

// `partial` [parts, 2, width] is zero, and receives terms of the weight's and the bias's gradients.
inline void normalise_gradients(const float* x, int rows, int width, const float* weight,
                                const float* moments, const float* upstream, float* of_x,
                                float* partial, int parts) {
  in_parts(rows, parts, [=](int part, int begin, int end) {
    float *of_weight = partial + 2 * part * width, *of_bias = of_weight + width;
    for (int64_t row = begin; row < end; ++row) {
      const float mean = moments[2 * row], scale = moments[2 * row + 1];
      const float *own = x + row * width, *gradient = upstream + row * width;
      Vec totals{}, alongs{};
      for_vectors(width, [&](int i, int n) {
        const Vec unit = (load(own + i, n) - mean) * scale, g = load(gradient + i, n);
        add_to(of_weight + i, g * unit, n);
        add_to(of_bias + i, g, n);
        totals += g * load(weight + i, n);
        alongs += g * load(weight + i, n) * unit;
      });
      const float total = sum(totals) / width, along = sum(alongs) / width;
      for_vectors(width, [&](int i, int n) {
        const Vec unit = (load(own + i, n) - mean) * scale;
        const Vec g = load(gradient + i, n) * load(weight + i, n);
        store(of_x + row * width + i, (g - total - unit * along) * scale, n);
      });
    }
  });
}

// Applies GELU or ReLU to x in place, and writes the slope at each value.
inline void activate(float* x, int rows, int width, bool gelu, float* slopes) {
  in_parts(rows, rows / 64 + 1, [=](int, int64_t begin, int64_t end) {
    float *values = x + begin * width, *own_slopes = slopes + begin * width;
    for_vectors((end - begin) * width, [&](int i, int n) {
      const Vec v = load(values + i, n);
      Vec passed = v > 0.0f ? splat(1.0f) : Vec{}, slope = passed;
      if (gelu) {  // with erfc from Abramowitz and Stegun 7.1.26, to 1.5e-7
        const Vec t = 1.0f / (max(v, -v) * (0.3275911f * 0.70710678f) + 1.0f);
        Vec series = splat(1.061405429f);
        for (float term : {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f})
          series = series * t + term;
        const Vec bell = exp(-0.5f * v * v), tail = 0.5f * t * series * bell;
        passed = v < 0.0f ? tail : 1.0f - tail;
        slope = passed + 0.39894228f * v * bell;
      }
      store(values + i, v * passed, n);
      store(own_slopes + i, slope, n);
    });
  });
}

}  // namespace sut::training
