// Times each native kernel on one core, beside that core's measured limits. Prints a Markdown
// table.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

#include "matrix.h"

namespace sut::instruction_sets {
extern const Ops SUT_OPS;
}

using namespace sut;

namespace {

constexpr int kWidth = 512;
constexpr size_t kColdBytes = 256 << 20;  // far more than any cache holds
const Ops& ops = instruction_sets::SUT_OPS;

// The best of several runs, in seconds.
template <class Work>
double best_time(int calls, Work work) {
  double best = 1e9;
  for (int run = 0; run < 25; ++run) {
    const auto began = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) work(call);
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - began;
    best = std::min(best, spent.count() / calls);
  }
  return best;
}

#ifdef SUT_AVX512
#define SUT_REGISTER "%%zmm"
constexpr int kVectorBytes = 64;
#else
#define SUT_REGISTER "%%ymm"
constexpr int kVectorBytes = 32;
#endif
#if !defined(SUT_VNNI)
#define SUT_INT8_MULTIPLY "vpmaddubsw"
#elif defined(SUT_AVX512)
#define SUT_INT8_MULTIPLY "vpdpbusd"
#else
#define SUT_INT8_MULTIPLY "%{vex%} vpdpbusd"
#endif

#define SUT_CHAINS(op, reg) \
  ".irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" op " " reg "15, " reg "15, " reg "\\r\n.endr"
#define SUT_REGISTERS                                                                      \
  "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
      "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"

// The multiplying instruction alone, on registers. In GMAC/s.
template <bool kInt8>
double arithmetic_limit() {
  constexpr int kRounds = 100000, kChains = 12;
  return kVectorBytes / (kInt8 ? 1 : 4) * 1e-9 * kRounds * kChains / best_time(20, [](int) {
           for (int round = 0; round < kRounds; ++round) {
             if (round == 0) asm volatile("vzeroall" ::: SUT_REGISTERS);
             if (kInt8) asm volatile(SUT_CHAINS(SUT_INT8_MULTIPLY, SUT_REGISTER)::: SUT_REGISTERS);
             if (!kInt8) asm volatile(SUT_CHAINS("vfmadd231ps", SUT_REGISTER)::: SUT_REGISTERS);
           }
         });
}

// Reading `bytes` from end to end. In GB/s.
double read_limit(size_t bytes) {
  const Buffer<uint8_t> data(bytes, true);
  std::fill_n(data.get(), bytes, 1);
  return 1e-9 * bytes / best_time(int(std::max<size_t>(1, (64 << 20) / bytes)), [&](int) {
           using Vector = int64_t __attribute__((vector_size(kVectorBytes), may_alias));
           Vector seen[128 / kVectorBytes] = {};
           for (const uint8_t* at = data.get(); at < data.get() + bytes; at += 128) {
             __builtin_prefetch(at + 1024), __builtin_prefetch(at + 1024 + 64);
             for (int v = 0; v < 128 / kVectorBytes; ++v)
               seen[v] |= reinterpret_cast<const Vector*>(at)[v];
           }
           for (const Vector vector : seen) asm volatile("" : : "v"(vector));
         });
}

void print(const std::string& kernel, double rate, const char* unit, double limit,
           const char* bound) {
  std::printf("| %s | %.1f %s | %.1f (%s) | %.0f%% |\n", kernel.c_str(), rate, unit, limit, bound,
              100 * rate / limit);
}

std::vector<float> noise(size_t count) {
  std::mt19937 rng(0);
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>()(rng);
  return values;
}

// Rows that start on cache lines, as the engine's do.
Table<float> noisy_rows(int rows, int width) {
  const std::vector<float> values = noise(size_t(rows) * width);
  Table<float> table(rows, width);
  for (int row = 0; row < rows; ++row) std::copy_n(&values[row * width], width, table[row]);
  return table;
}

// Experts of 512 by 512, one after another. In GMAC/s.
double product_rate(bool int8, int rows, size_t weight_bytes) {
  const std::vector<float> values = noise(kWidth * kWidth);
  const int experts = int(std::max<size_t>(1, weight_bytes / (kWidth * kWidth * (int8 ? 1 : 4))));
  Arena arena;
  Pool pool(1);
  const Matrices m({values.data(), {0, kWidth, 1}, experts, kWidth, kWidth}, nullptr,
                   {arena, pool, ops, int8 ? Format::kInt8 : Format::kFloat32});
  const Table<uint8_t> bytes(rows, kWidth);
  const Table<float> out(rows, kWidth);
  std::vector<Operand> in;
  std::vector<float*> targets;
  for (int r = 0; r < rows; ++r) {
    in.push_back(m.operand(ops, &values[r * kWidth], bytes[r]));
    targets.push_back(out[r]);
  }
  return 1e-9 * rows * kWidth * kWidth / best_time(std::max(experts, 50), [&](int call) {
           ops.product(m[call % experts], 0, m.panels(), in.data(), targets.data(), rows,
                       Activation::kNone);
         });
}

double attention_rate(int keys) {
  constexpr int kTopK = 4, kHeads = 4, kHeadWidth = 64, kInner = kHeads * kHeadWidth;
  const Table<float> cache = noisy_rows(keys, 2 * kInner), in = noisy_rows(kTopK, kInner);
  const Table<float> scores(1, attention_scratch(kHeads, keys)), out(kTopK, kInner);
  std::vector<const void*> entries;
  for (int key = 0; key < keys; ++key) entries.push_back(cache[key]);
  const float* queries[kTopK];
  float* results[kTopK];
  for (int q = 0; q < kTopK; ++q) queries[q] = in[q], results[q] = out[q];
  AttentionJob job{};
  job.queries = queries;
  job.entries = entries.data();
  job.scale = 0.125f;
  job.scores = scores[0];
  job.results = results;
  job.rows = 1, job.keys = keys, job.top_k = kTopK, job.heads = kHeads, job.head_width = kHeadWidth;
  return 1e-9 * kTopK * 2 * keys * kInner / best_time(2000, [&](int) { ops.attend(job); });
}

}  // namespace

int main() {
  const double int8 = arithmetic_limit<true>(), float32 = arithmetic_limit<false>();
  const double memory = read_limit(kColdBytes), cache = read_limit(128 << 10);
  std::printf("| Kernel | Rate | Limit | Share |\n| --- | --- | --- | --- |\n");
  print("int8 product, 1 row, weights from memory", product_rate(true, 1, kColdBytes), "GB/s",
        memory, "memory");
  print("float32 product, 1 row, weights from memory", 4 * product_rate(false, 1, kColdBytes),
        "GB/s", memory, "memory");
  for (const int rows : {2, 5, 8, 40})
    print("int8 product, " + std::to_string(rows) + " rows", product_rate(true, rows, 0), "GMAC/s",
          int8, "arithmetic");
  print("float32 product, 40 rows", product_rate(false, 40, 0), "GMAC/s", float32, "arithmetic");
  print("attention, 25 keys", attention_rate(25), "GMAC/s", float32, "arithmetic");

  const Table<float> logits = noisy_rows(1, 37000), out(1, kWidth);
  const float* x = logits[0];
  std::vector<uint8_t> bytes(kWidth);
  const auto pass = [&](const char* name, int n, auto work) {
    print(name, 4e-9 * n / best_time(2000, [&](int) { work(n); }), "GB/s", cache, "L2 cache");
  };
  pass("layer norm, width 512", kWidth,
       [&](int n) { ops.normalise(&x[0], &x[n], &x[2 * n], 1e-5f, n, out[0]); });
  pass("quantising, width 512", kWidth, [&](int n) { ops.quantise(x, n, bytes.data()); });
  pass("arg-max, 37,000 logits", 37000, [&](int n) { ops.arg_max(x, n); });
  pass("sum of exponentials, 37,000 logits", 37000,
       [&](int n) { ops.sum_exp(x, n, 9, 1, nullptr); });
}
