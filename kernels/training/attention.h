// Attention with relative positions over sentences of any lengths, and its gradients.
//
// Only the tokens that are still running have queries, so padding and halted tokens cost nothing.
#pragma once

#include "multiply.h"
#include "work.h"

namespace sut::training {

struct Attention {
  int tokens, top_k, heads, head_width;
  int sentences, length;      // of the padded batch of queries
  int longest;                // the most keys of any sentence, rounded up to a multiple of 16
  int reach;                  // distances are clamped at this
  bool causal;
  float scale;
  const int64_t* places;      // [tokens] sentence * length + position, in rising order
  const int64_t* key_starts;  // [sentences + 1] each sentence's first row of `keys_values`
  const float* queries;       // [tokens * top_k, heads, head_width]
  const float* keys_values;   // [keys, 2, heads, head_width]
  const float* relative;      // [heads, head_width, 2 * reach + 1], or null
  float* weights;             // room for [tokens * top_k, heads, longest]: the softmax

  int width() const { return heads * head_width; }
  int distances() const { return 2 * reach + 1; }
};

// One head's view of one sentence.
struct Head {
  Head(const Attention& a, int sentence, int head) : a(a), start(int64_t(sentence) * a.length) {
    places = std::lower_bound(a.places, a.places + a.tokens, start);
    tokens = std::lower_bound(places, a.places + a.tokens, start + a.length) - places;
    rows = tokens * a.top_k;
    keys = a.key_starts[sentence + 1] - a.key_starts[sentence];
    const int64_t first_row = (places - a.places) * a.top_k;
    query_offset = first_row * a.width() + head * a.head_width;
    key_offset = a.key_starts[sentence] * 2 * a.width() + head * a.head_width;
    const int64_t stride = padded(keys);
    weights = {a.weights + first_row * a.heads * a.longest + head * rows * stride, stride};

    // A vector of distances may start before a row or end after it, so both have a margin.
    static thread_local Scratch scratch;
    const int64_t distances = padded(a.distances()), margin = stride + distances;
    const size_t size = a.head_width * stride + rows * (distances + stride) + 2 * margin;
    columns = {scratch.floats(size), stride};
    by_distance = {columns[a.head_width] + margin, distances};
    of_scores = {by_distance[rows], stride};
  }

  template <class Float>
  Rows<Float> query_rows(Float* all) const { return {all + query_offset, a.width()}; }
  template <class Float>
  Rows<Float> key_rows(Float* all) const { return {all + key_offset, 2 * a.width()}; }
  template <class Float>
  Rows<Float> value_rows(Float* all) const { return key_rows(all + a.width()); }

  // Calls body(row, position) for each query.
  template <class Body>
  SUT_INLINE void for_queries(Body body) const {
    for (int token = 0, row = 0; token < tokens; ++token)
      for (int choice = 0; choice < a.top_k; ++choice) body(row++, int(places[token] - start));
  }

  const Attention& a;
  const int64_t start, *places;
  int tokens, rows, keys;
  int64_t query_offset, key_offset;
  Out weights;
  Out columns;      // [head_width, keys] the transposed keys or values
  Out by_distance;  // [rows, distances] each query's score for each distance, or its gradient
  Out of_scores;    // [rows, keys]
};

inline void attend_head(const Attention& a, int sentence, int head, float* out) {
  const Head h(a, sentence, head);
  if (h.rows == 0) return;
  const int keys = h.keys, reach = a.reach;
  const float scale = a.scale;
  const In queries = h.query_rows(a.queries);
  prefetch(h.weights[0], h.rows * padded(keys));
  transpose(h.key_rows(a.keys_values), keys, a.head_width, h.columns);
  multiply(h.rows, a.head_width, padded(keys), queries.left(), h.columns.right(),
           h.weights.stored());
  if (a.relative) {
    const In table{a.relative + head * a.head_width * a.distances(), a.distances()};
    multiply(h.rows, a.head_width, a.distances(), queries.left(), table.right(),
             h.by_distance.stored());
  }
  float* tops = h.of_scores.data;
  h.for_queries([&](int row, int position) {
    float* scores = h.weights[row];
    const float* own = h.by_distance[row] + reach;
    const int visible = a.causal ? position + 1 : keys;
    Vec top = splat(-kInfinity);
    for (int key = 0; key < keys; key += kLanes) {
      Vec v = load(scores + key);
      if (a.relative) {
        const Ints distance = lanes() + (key - position);
        const Vec near = distance > reach ? splat(own[reach]) : load(own + key - position);
        v += distance < -reach ? splat(own[-reach]) : near;
      }
      v = lanes() < visible - key ? v * scale : splat(-kInfinity);
      top = max(top, v);
      store(scores + key, v);
    }
    tops[row] = largest(top);
  });
  for (int row = 0; row < h.rows; ++row) {
    float* scores = h.weights[row];
    Vec total{};
    for (int key = 0; key < keys; key += kLanes) {
      const Vec v = exp(load(scores + key) - tops[row]);
      total += v;
      store(scores + key, v);
    }
    tops[row] = 1 / sum(total);
  }
  for (int row = 0; row < h.rows; ++row)
    for (int key = 0; key < keys; key += kLanes)
      store(h.weights[row] + key, load(h.weights[row] + key) * tops[row]);
  multiply(h.rows, keys, a.head_width, h.weights.left(), h.value_rows(a.keys_values).right(),
           h.query_rows(out).stored());
}

inline void attend(const Attention& a, float* out) {
  in_parallel(a.sentences, [&](int sentence) {
    for (int head = 0; head < a.heads; ++head) attend_head(a, sentence, head, out);
  });
}

struct AttentionGradients {
  const float* upstream;       // as the queries
  const float* relative_rows;  // [heads, 2 * reach + 1, head_width]: `relative`, transposed
  float *queries, *keys_values;
  float* relative;  // [parts, heads, 2 * reach + 1, head_width], zero: terms of the gradient
  int parts;
};

inline void head_gradients(const Attention& a, const AttentionGradients& of, int part, int sentence,
                           int head) {
  const Head h(a, sentence, head);
  const int keys = h.keys, reach = a.reach, distances = a.distances();
  const float scale = a.scale;
  const In queries = h.query_rows(a.queries), upstream = h.query_rows(of.upstream);
  prefetch(h.weights[0], h.rows * padded(keys));
  transpose(h.value_rows(a.keys_values), keys, a.head_width, h.columns);
  multiply(h.rows, a.head_width, padded(keys), upstream.left(), h.columns.right(),
           h.of_scores.stored());
  for (int row = 0; row < h.rows; ++row) {
    const float* weights = h.weights[row];
    float* gradient = h.of_scores[row];
    Vec total{};
    for_vectors(keys, [&](int key, int n) {
      total += load(weights + key) * load(gradient + key, n);
    });
    const float mean = sum(total);
    for_vectors(keys, [&](int key, int n) {
      store(gradient + key, load(weights + key) * scale * (load(gradient + key, n) - mean));
    });
  }
  multiply(keys, h.rows, a.head_width, h.weights.transposed(), upstream.right(),
           h.value_rows(of.keys_values).stored());
  multiply(keys, h.rows, a.head_width, h.of_scores.transposed(), queries.right(),
           h.key_rows(of.keys_values).stored());
  multiply(h.rows, keys, a.head_width, h.of_scores.left(), h.key_rows(a.keys_values).right(),
           h.query_rows(of.queries).stored());
  if (!a.relative) return;

  h.for_queries([&](int row, int position) {
    const float* gradient = h.of_scores[row];
    Vec before{}, after{};
    for (int key = 0; key < keys; key += kLanes) {
      const Ints distance = lanes() + (key - position);
      before += distance <= -reach ? load(gradient + key) : Vec{};
      after += distance >= reach ? load(gradient + key) : Vec{};
    }
    const Vec first = splat(sum(before)), last = splat(sum(after));
    for (int i = 0; i < distances; i += kLanes) {
      const Ints index = lanes() + i, key = index + (position - reach);
      Vec v = key < 0 ? Vec{} : load(gradient + i + position - reach);
      v = key < keys ? v : Vec{};
      v = index == 0 ? first : v;
      store(h.by_distance[row] + i, index == distances - 1 ? last : v);
    }
  });
  const int64_t size = distances * a.head_width;
  multiply(h.rows, distances, a.head_width, h.by_distance.left(),
           In{of.relative_rows + head * size, a.head_width}.right(),
           h.query_rows(of.queries).added());
  multiply(distances, h.rows, a.head_width, h.by_distance.transposed(), queries.right(),
           Out{of.relative + (part * a.heads + head) * size, a.head_width}.added());
}

inline void attend_gradients(const Attention& a, const AttentionGradients& of) {
  in_parts(a.sentences, of.parts, [&](int part, int begin, int end) {
    for (int sentence = begin; sentence < end; ++sentence)
      for (int head = 0; head < a.heads; ++head) head_gradients(a, of, part, sentence, head);
  });
}

}  // namespace sut::training
