// Holds the fastest `Ops` that the processor runs to plain loops, with no Python, so that it can
// run under an emulator. Prints the instruction set's name, and each check that fails.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "matrix.h"

using namespace sut;
using Floats = std::vector<float>;

namespace {

const Ops& ops = *available_ops()[0];
const int weight_offset = std::string(ops.name) == "neon" ? 128 : 0;
std::mt19937 rng(0);
int failures = 0;

void expect(const char* what, double got, double wanted, double tolerance = 1e-4) {
  if (!(std::abs(got - wanted) <= tolerance) && ++failures < 20)
    std::printf("%s: %g, not %g\n", what, got, wanted);
}

Floats noise(size_t count, float mean = 0) {
  Floats values(count);
  for (float& value : values) value = std::normal_distribution<float>(mean)(rng);
  return values;
}

// Stores the values, and replaces them by what the stored ones stand for.
std::vector<char> stored(Floats& values, Storage storage) {
  std::vector<char> bytes(stored_bytes(storage, values.size()));
  ops.store_row(values.data(), values.size(), storage, bytes.data());
  if (storage == Storage::kFloat16)
    ops.from_half(reinterpret_cast<const Half*>(bytes.data()), values.size(), values.data());
  for (size_t i = 0; storage == Storage::kBlocks && i < values.size(); ++i) {
    const Block& block = reinterpret_cast<const Block*>(bytes.data())[i / kBlockValues];
    const auto [low, high] = std::minmax_element(block.levels, block.levels + kBlockValues);
    expect("a block's largest level", std::max(-*low, +*high), 127);
    const float value = block.levels[i % kBlockValues] * block.scale;
    expect("a value in a block", value, values[i], 0.51 * block.scale);
    values[i] = value;
  }
  return bytes;
}

double activated(double x, Activation activation) {
  switch (activation) {
    case Activation::kGelu:
      return x * std::erfc(-x / std::sqrt(2)) / 2;
    case Activation::kGeluTanh:
      return x * (1 + std::tanh(0.79788456 * (x + 0.044715 * x * x * x))) / 2;
    case Activation::kRelu:
      return std::max(x, 0.0);
    case Activation::kSwish:
      return x / (1 + std::exp(-x));
    case Activation::kTanh:
      return std::tanh(x);
    default:
      return x;
  }
}

// The int8 product is compared with the numbers that its bytes stand for, so it too is exact.
void check_product(bool int8, int inputs, int outputs, int count, float mean,
                   Activation activation) {
  Floats weights = noise(inputs * outputs), bias = noise(outputs), x = noise(count * inputs, mean);
  for (float& w : weights) w /= std::sqrt(inputs);
  if (mean < 0)
    for (float& value : x) value = std::max(value, 0.0f);
  Arena arena;
  Pool pool(1);
  const Matrices m({weights.data(), {0, outputs, 1}, 1, inputs, outputs}, bias.data(),
                   {arena, pool, ops, int8 ? Format::kInt8 : Format::kFloat32});
  const int padded = round_up(inputs, kSpan), stride = outputs + 1;
  const Table<uint8_t> bytes(count, inputs);
  const Table<int32_t> lines(count, inputs);
  std::vector<Operand> dense, listed;
  for (int r = 0; r < count; ++r) {
    std::fill_n(bytes[r], padded, 0xff);
    dense.push_back(m.operand(ops, &x[r * inputs], bytes[r]));
    listed.push_back(m.sparse_operand(ops, &x[r * inputs], bytes[r], lines[r]));
  }
  const auto run = [&](const std::vector<Operand>& rows, int split) {
    Floats out(count * stride, 77);
    std::vector<float*> targets;
    for (int r = 0; r < count; ++r) targets.push_back(&out[r * stride]);
    ops.product(m[0], split, m.panels(), rows.data(), targets.data(), count, activation);
    ops.product(m[0], 0, split, rows.data(), targets.data(), count, activation);
    return out;
  };
  const Floats out = run(dense, 0);
  expect("skipping zeros, from the second panel on", run(listed, 1) == out, true);
  for (int r = 0; r < count; ++r) {
    expect("the value past a row", out[r * stride + outputs], 77);
    for (int c = 0; c < outputs; ++c) {
      double sum = bias[c];
      for (int i = 0; i < inputs; ++i) {
        double input = x[r * inputs + i], weight = weights[i * outputs + c];
        if (int8) {
          const int at = (c / kPanel * padded + i / kGroup * kGroup) * kPanel +
                         c % kPanel * kGroup + i % kGroup;
          const int8_t level = static_cast<const uint8_t*>(m[0].data)[at] - weight_offset;
          const double rounded = bytes[r][i] * dense[r].scale + dense[r].offset;
          expect("a byte", rounded, input, dense[r].scale * 0.51);
          expect("a weight", level * m[0].scales[c], weight, m[0].scales[c] * 1.5);
          input = rounded, weight = level * m[0].scales[c];
        }
        sum += input * weight;
      }
      expect("a product", out[r * stride + c], activated(sum, activation));
    }
  }
}

// Against the levels that weights and inputs round to. With `largest`, each sum is as large as can
// be.
void check_sparse_product(int inputs, int outputs, int count, float mean, bool largest) {
  const int experts = 2, size = inputs * outputs;
  Floats weights = noise(experts * size), bias = noise(experts * outputs),
         x = noise(count * inputs, mean);
  for (float& value : x) value = largest ? 3 : std::max(value, 0.0f);
  if (largest) weights.assign(weights.size(), -1);
  Arena arena;
  Pool pool(1);
  const Matrices m({weights.data(), {size, outputs, 1}, experts, inputs, outputs}, bias.data(),
                   {arena, pool, ops, Format::kSparseInt8});
  const Table<uint8_t> bytes(count, sparse_room(inputs));
  const Table<int32_t> lines(count, sparse_room(inputs));
  Floats out(count * (outputs + 1), 77);
  std::vector<Operand> rows;
  std::vector<float*> targets;
  for (int r = 0; r < count; ++r) {
    rows.push_back(m.sparse_operand(ops, &x[r * inputs], bytes[r], lines[r]));
    targets.push_back(&out[r * (outputs + 1)]);
  }
  for (int number = m.most_spans(); number--;) {
    const Span span = m.span(number, m.most_spans());
    ops.product(m[1], span.first_panel, span.last_panel, rows.data(), targets.data(), count,
                Activation::kNone);
  }
  for (int r = 0; r < count; ++r) {
    const float* row = &x[r * inputs];
    const float peak = std::max(*std::max_element(row, row + inputs), 1e-20f);
    expect("the value past a sparse row", targets[r][outputs], 77);
    for (int c = 0; c < outputs; ++c) {
      const float* column = &weights[size + c];
      float reach = 0;
      for (int i = 0; i < inputs; ++i) reach = std::max(reach, std::abs(column[i * outputs]));
      double sum = 0;
      for (int i = 0; i < inputs; ++i)
        sum += int(row[i] * (255 / peak) + 0.5f) *
               (int(column[i * outputs] * (127 / reach) + 128.5f) - 128);
      expect("a sparse product", targets[r][c], sum * peak / 255 * reach / 127 + bias[outputs + c],
             1e-3);
    }
  }
  x[inputs / 2] = count % 2 ? NAN : INFINITY;
  expect("an input that is not finite",
         std::isnan(m.sparse_operand(ops, x.data(), bytes[0], lines[0]).offset), true);
}

// Small whole numbers are exact in every type, so each must give the same panel.
void check_source_types(int inputs) {
  Floats weights = noise(kPanel * inputs), expected(weights.size()), found = expected;
  std::vector<Half> halves(weights.size()), bfloats = halves;
  for (size_t at = 0; at < weights.size(); ++at) {
    weights[at] = std::round(20 * weights[at]);
    std::memcpy(&bfloats[at], reinterpret_cast<const char*>(&weights[at]) + 2, 2);
    expected[at % inputs * kPanel + at / inputs] = weights[at];
  }
  ops.store_row(weights.data(), weights.size(), Storage::kFloat16, halves.data());
  for (const auto& [data, type] :
       {std::pair<const void*, SourceType>{weights.data(), SourceType::kFloat32},
        {halves.data(), SourceType::kFloat16},
        {bfloats.data(), SourceType::kBfloat16}}) {
    std::fill(found.begin(), found.end(), NAN);
    ops.pack({data, type, 1, inputs, inputs, kPanel}, Format::kFloat32, nullptr,
             reinterpret_cast<uint8_t*>(found.data()), nullptr, nullptr);
    expect("a panel from each type of source", found == expected, true);
  }
}

// Against the weights that the levels stand for. With `same_signs`, a sum is as large as can be.
void check_w8a16_product(int inputs, int outputs, int count, bool same_signs) {
  Floats weights = noise(inputs * outputs), x = noise(count * inputs), out(count * outputs);
  if (same_signs)
    std::fill(weights.begin(), weights.end(), -1.0f), std::fill(x.begin(), x.end(), 3.0f);
  Arena arena;
  Pool pool(1);
  const Matrices m({weights.data(), {0, outputs, 1}, 1, inputs, outputs}, nullptr,
                   {arena, pool, ops, Format::kW8A16});
  const Table<uint8_t> bytes(count, 2 * round_up(inputs, kSpan));
  std::vector<Operand> rows;
  std::vector<float*> targets;
  for (int r = 0; r < count; ++r)
    rows.push_back(m.operand(ops, &x[r * inputs], bytes[r])), targets.push_back(&out[r * outputs]);
  ops.product(m[0], 0, m.panels(), rows.data(), targets.data(), count, Activation::kNone);
  for (int at = 0; at < count * outputs; ++at) {
    const int r = at / outputs, c = at % outputs;
    double sum = 0, largest = 0;
    for (int i = 0; i < inputs; ++i)
      largest = std::max<double>(largest, std::abs(weights[i * outputs + c]));
    for (int i = 0; i < inputs; ++i)
      sum +=
          x[r * inputs + i] * std::round(weights[i * outputs + c] * 127 / largest) * largest / 127;
    expect("a W8A16 product", out[at], sum, same_signs ? 2 : 0.1);
  }
}

// Returns the weights' squared error over their squares. They are decoded as formats.h describes,
// and the product is compared with what they and the rows' levels stand for.
double check_int4_product(Format format, int inputs, int outputs, int count, bool same_signs) {
  Floats weights = noise(inputs * outputs), x = noise(count * inputs), bias = noise(outputs);
  if (same_signs) weights.assign(weights.size(), 1), x.assign(x.size(), -3);
  for (int i = kInt4Group * outputs; i < 2 * kInt4Group * outputs; ++i) weights[i] /= 50;
  Arena arena;
  Pool pool(1);
  const Matrices m({weights.data(), {0, outputs, 1}, 1, inputs, outputs}, bias.data(),
                   {arena, pool, ops, format});
  const Table<uint8_t> bytes(count, 2 * round_up(inputs, kSpan));
  Floats out(count * (outputs + 1), 77);
  std::vector<Operand> rows;
  std::vector<float*> targets;
  for (int r = 0; r < count; ++r) {
    rows.push_back(m.operand(ops, &x[r * inputs], bytes[r]));
    targets.push_back(&out[r * (outputs + 1)]);
  }
  ops.product(m[0], 1, m.panels(), rows.data(), targets.data(), count, Activation::kSwish);
  ops.product(m[0], 0, 1, rows.data(), targets.data(), count, Activation::kSwish);
  double errors = 0, squares = 0;
  for (int c = 0; c < outputs; ++c) {
    const uint8_t* column = static_cast<const uint8_t*>(m[0].data) + c % kPanel * 4 +
                            c / kPanel * panel_lines(format, inputs) * kLine;
    std::vector<double> sums(count, bias[c]);
    for (int i = 0; i < inputs; ++i) {
      double weight = 0;
      for (int plane = 0; plane < int4_planes(format); ++plane) {
        const int group = i / kInt4Group * int4_planes(format) + plane, k = i % kInt4Group;
        const int code = int8_t(column[int4_codes_line(group) * kLine + group % 4]);
        const int both = column[(int4_levels_line(group) + k / 8) * kLine + k % 4];
        weight += ((both >> (k & 4) & 15) - 8) * code * std::abs(code) * double(m[0].scales[c]);
      }
      errors += std::pow(weight - weights[i * outputs + c], 2), squares += weight * weight;
      for (int r = 0; r < count; ++r) {
        const InputGroup& group = static_cast<const InputGroup*>(rows[r].data)[i / kInt4Group];
        const double input = group.levels[i % kInt4Group] * group.scale;
        expect("an input in its group", input, x[r * inputs + i], group.scale * 0.51);
        sums[r] += input * weight;
      }
    }
    for (int r = 0; r < count; ++r)
      expect("an int4 product", targets[r][c], activated(sums[r], Activation::kSwish), 1e-3);
  }
  for (int r = 0; r < count; ++r) expect("the value past an int4 row", targets[r][outputs], 77);
  return errors / squares;
}

void check_token_scores(int width, int tokens, int count) {
  const int stride = round_up(width, 32), size = 50;
  const Floats x = noise(count * width), scales = noise(size), bias = noise(size);
  std::vector<int8_t> levels(size * stride);
  for (int at = 0; at < size * stride; ++at)
    levels[at] = at % stride < width ? rng() % 255 - 127 : 0;
  std::vector<int32_t> ids(tokens);
  for (int32_t& id : ids) id = rng() % size;
  std::vector<uint8_t> bytes(count * 2 * stride, 0xff);
  Floats out(count * (tokens + 1), 77);
  std::vector<Operand> rows;
  std::vector<float*> targets;
  for (int r = 0; r < count; ++r) {
    rows.push_back(ops.quantise_w8a16(&x[r * width], width, &bytes[r * 2 * stride]));
    targets.push_back(&out[r * (tokens + 1)]);
  }
  ops.score_tokens({levels.data(), scales.data(), bias.data(), stride}, ids.data(), tokens,
                   rows.data(), targets.data(), count);
  for (int r = 0; r < count; ++r) {
    expect("the value past the scores", targets[r][tokens], 77);
    for (int t = 0; t < tokens; ++t) {
      double sum = 0;
      for (int i = 0; i < width; ++i) sum += x[r * width + i] * levels[ids[t] * stride + i];
      expect("a token's score", targets[r][t], sum * scales[ids[t]] + bias[ids[t]], 0.5);
    }
  }
}

void check_signs(int width, int count) {
  const int size = 2 * kSignBlock;
  const Floats x = noise(count * width), sizes = noise(size), before = noise(count * size);
  std::vector<uint8_t> signs(size * width / 8), entries(count * 4 * width);
  for (uint8_t& byte : signs) byte = rng();
  Floats out(before.size());
  std::vector<Half> halves(out.size());
  std::vector<SignTables> rows;
  std::vector<const float*> bases;
  std::vector<Half*> targets;
  for (int r = 0; r < count; ++r) {
    rows.push_back(ops.tabulate(&x[r * width], width, &entries[r * 4 * width]));
    bases.push_back(&before[r * size]), targets.push_back(&halves[r * size]);
  }
  ops.add_signs({signs.data(), sizes.data(), width}, 2, rows.data(), bases.data(), targets.data(),
                count);
  ops.from_half(halves.data(), halves.size(), out.data());
  for (int at = 0; at < count * size; ++at) {
    const int r = at / size, t = at % size, byte = t % 16 * 4 + t % kSignBlock / 16;
    double sum = 0;
    for (int i = 0; i < width; ++i) {
      const bool positive = signs[(t / kSignBlock * width / 8 + i / 8) * kLine + byte] >> i % 8 & 1;
      sum += positive ? x[r * width + i] : -x[r * width + i];
    }
    const double five_deviations = 5 * rows[r].step * std::sqrt(width / 4 / 12.0);
    expect("a product with signs", out[at], before[at] + sum * sizes[t],
           five_deviations * std::abs(sizes[t]) + std::abs(out[at]) / 2048 + 1e-4);
  }
}

// Only the first `allowed` values are above minus infinity. With no `spread`, they are all tied.
void check_shortlist(int n, int wanted, int allowed, float spread) {
  Floats x = noise(n), scratch(n);
  for (int i = 0; i < n; ++i) x[i] = i < allowed ? spread * x[i] : -INFINITY;
  const std::vector<char> halves = stored(x, Storage::kFloat16);
  std::vector<int32_t> ids(2 * n);
  const Shortlist list = ops.shortlist(reinterpret_cast<const Half*>(halves.data()), n, wanted,
                                       scratch.data(), ids.data());
  expect("a shortlist's length", list.count, std::min(wanted, allowed));
  float last = INFINITY;
  for (int at = 0; at < list.count; ++at) last = std::min(last, x[ids[at]]), x[ids[at]] = -INFINITY;
  const float best_left = *std::max_element(x.begin(), x.end());
  expect("no higher value is left", best_left <= last + 0.003f, true);
  double rest = 0;
  for (const float value : x) rest += std::exp(value - last);
  if (rest > 1e-9) expect("what a shortlist leaves", list.log_rest, last + std::log(rest), 0.04);
}

void check_causal_attention(bool half, int count, int keys, int head_width) {
  Floats cache = noise(keys * 4 * head_width), q = noise(count * head_width), out = q;
  std::vector<Half> halves(cache.size());
  ops.store_row(cache.data(), cache.size(), Storage::kFloat16, halves.data());
  if (half) ops.from_half(halves.data(), cache.size(), cache.data());
  std::vector<const void*> entries;
  for (int j = 0; j < keys; ++j) {
    const int at = j * 4 * head_width;
    entries.push_back(half ? static_cast<void*>(&halves[at]) : &cache[at]);
  }
  std::vector<float*> pointers;
  std::vector<int> counts;
  for (int i = 0; i < count; ++i)
    pointers.push_back(&out[i * head_width]), counts.push_back(1 + (keys - 1) * (i + 1) / count);
  Floats scratch(causal_scratch(count, head_width), NAN);
  ops.attend_causally({pointers.data(), counts.data(), entries.data(), half, head_width,
                       3 * head_width, 0.3f, scratch.data(), count, head_width});
  for (int i = 0; i < count; ++i) {
    std::vector<double> mixed(head_width);
    double total = 0;
    for (int j = 0; j < counts[i]; ++j) {
      const float* key = &cache[(4 * j + 1) * head_width];
      double score = 0;
      for (int e = 0; e < head_width; ++e) score += 0.3 * q[i * head_width + e] * key[e];
      total += std::exp(score);
      for (int e = 0; e < head_width; ++e) mixed[e] += std::exp(score) * key[2 * head_width + e];
    }
    for (int e = 0; e < head_width; ++e)
      expect("causal attention", out[i * head_width + e], mixed[e] / total);
  }
}

void check_attention(Storage storage, int rows, int top_k, int keys, int heads, int head_width,
                     bool relative) {
  const int width = heads * head_width, queries = rows * top_k;
  Floats cache = noise(keys * 2 * width), q = noise(queries * width), out = q;
  const Floats vectors = noise(129 * width), bias = noise(heads * 200);
  const std::vector<char> bytes = stored(cache, storage);
  std::vector<const void*> entries;
  for (int j = 0; j < keys; ++j) entries.push_back(&bytes[stored_bytes(storage, j * 2 * width)]);
  std::vector<float*> pointers;
  for (int i = 0; i < queries; ++i) pointers.push_back(&out[i * width]);
  const int positions[] = {0, 70, 3};
  Floats scratch(attention_scratch(heads, keys), NAN);
  ops.attend({pointers.data(), pointers.data(), entries.data(), storage, positions,
              relative ? vectors.data() : nullptr, relative ? nullptr : &bias[100], 200, 0.3f,
              scratch.data(), rows, keys, top_k, heads, head_width});
  for (int i = 0; i < queries * heads; ++i) {
    const int column = i % heads * head_width;
    std::vector<double> mixed(head_width);
    double total = 0;
    for (int j = 0; j < keys; ++j) {
      const int distance = j - positions[i / heads / top_k],
                near = std::clamp(distance, -63, 63) + 64;
      const float* key = &cache[j * 2 * width + column];
      double score = relative ? 0 : bias[i % heads * 200 + 100 + distance];
      for (int e = 0; e < head_width; ++e)
        score +=
            0.3 * q[i * head_width + e] * (key[e] + relative * vectors[near * width + column + e]);
      total += std::exp(score);
      for (int e = 0; e < head_width; ++e) mixed[e] += std::exp(score) * key[width + e];
    }
    for (int e = 0; e < head_width; ++e)
      expect("attention", out[i * head_width + e], mixed[e] / total);
  }
}

void check_rows(int n) {
  const Floats x = noise(n, 1), weight = noise(n), bias = noise(n);
  Floats layer(n), rms(n), scaled(n), product = x, kept = weight, back(n);
  std::vector<Half> halves(n);
  double mean = 0, squares = 0, exps = 0, large = 0, kept_sum = 0;
  for (int i = 0; i < n; ++i) {
    mean += x[i] / n, squares += x[i] * x[i] / n, exps += std::exp((x[i] - 9) / 2);
    if (x[i] >= 1) large += x[i], kept_sum += weight[i];
  }
  ops.normalise(x.data(), weight.data(), bias.data(), 0.1f, n, layer.data());
  ops.normalise(x.data(), weight.data(), nullptr, 0.1f, n, rms.data());
  ops.add_scaled(bias.data(), 3, x.data(), n, scaled.data());
  ops.multiply(product.data(), weight.data(), n);
  ops.store_row(x.data(), n, Storage::kFloat16, halves.data());
  ops.from_half(halves.data(), n, back.data());
  expect("keep_from", ops.keep_from(x.data(), n, 1, kept.data()), kept_sum);
  for (int i = 0; i < n; ++i) {
    expect("layer norm", layer[i],
           (x[i] - mean) / std::sqrt(squares - mean * mean + 0.1) * weight[i] + bias[i]);
    expect("RMS norm", rms[i], x[i] / std::sqrt(squares + 0.1) * weight[i]);
    expect("add_scaled", scaled[i], bias[i] + 3 * x[i]);
    expect("multiply", product[i], x[i] * weight[i]);
    expect("float16", back[i], x[i], std::abs(x[i]) / 2048 + 3e-8);
    expect("a kept weight", kept[i], x[i] >= 1 ? weight[i] : 0);
  }
  expect("arg_max", ops.arg_max(x.data(), n), std::max_element(x.begin(), x.end()) - x.begin());
  expect("sum_exp", ops.sum_exp(x.data(), n, 9, 0.5f, nullptr), exps);
  expect("sum_from", ops.sum_from(x.data(), n, 1), large, 1e-3);
  const auto within = std::find_if(x.begin(), x.end(), [](float v) { return v >= 2.5f && v <= 3; });
  expect("find_within", ops.find_within(x.data(), n, 2.5f, 3), within - x.begin());
}

}  // namespace

int main() {
  check_source_types(37);
  std::printf("%s\n", ops.name);
  for (const bool int8 : {false, true})
    for (int count = 1; count <= 17; ++count)
      for (const float mean : {0.0f, -2.2f})  // the second leaves mostly zeros
        check_product(int8, count % 2 ? 256 : 203, 7 * count + 9, count, mean,
                      Activation(count % 6));
  for (const Storage storage : {Storage::kFloat32, Storage::kFloat16, Storage::kBlocks}) {
    const int other_width = storage == Storage::kBlocks ? 96 : 45;
    for (int n = 0; n < 24; ++n) {
      check_attention(storage, n % 3 + 1, n / 6 + 1, n * 3 + 1, n % 5 + 1, n % 2 ? other_width : 64,
                      n / 2 % 3 == 0);
    }
  }
  for (int n = 1; n <= 17; ++n) {
    check_w8a16_product(n == 2 ? 3000 : 203, 7 * n + 9, n, n == 2);
    check_sparse_product(n % 2 ? 256 : 203, 11 * n + 9, n, n % 3 ? -2 : n == 3 ? -99 : 0, n == 2);
    check_causal_attention(n % 2, n, 13 * n - 12, n % 3 ? 64 : 38);
  }
  for (const int n : {1, 3, 4, 8, 9, 31, 32, 100, 1100}) check_rows(n);
  for (int n = 1; n <= 13; ++n) {
    // Rounding with no search for the scales would lose 0.0074 of normal weights.
    expect("int4's loss", check_int4_product(Format::kInt4, 203, 7 * n + 49, n, false), 0, 0.007);
    expect("two planes' loss", check_int4_product(Format::kInt4Twice, 64 + n, 35, n, n == 2), 0,
           1e-4);
    check_token_scores(n % 2 ? 64 : 45, 3 * n, n);
    check_signs(32 * n, n % kSignRows + 1);
    for (const float spread : {0.0f, 1.0f, 5.0f, 300.0f})
      check_shortlist(n * kEstimatesMultiple, 5 * n, n % 4 ? 1000 * n : n, spread);
  }
  return failures > 0;
}
