// Threads and scratch memory.
//
// Work is always divided so that each sum is taken by one thread in a fixed order. So results do
// not depend on the number of threads, and a resumed run repeats an unbroken one.
#pragma once

#include <omp.h>
#include <xmmintrin.h>

#include <vector>

#include "simd.h"

namespace sut::training {

// Calls body(task) for each task, on the OpenMP threads that torch also uses.
template <class Body>
void in_parallel(int tasks, const Body& body) {
  if (tasks < 2 || omp_get_max_threads() < 2) {
    for (int task = 0; task < tasks; ++task) body(task);
    return;
  }
  const unsigned callers_mode = _mm_getcsr();  // it says whether denormals are flushed
#pragma omp parallel
  {
    const unsigned own_mode = _mm_getcsr();
    _mm_setcsr(callers_mode);
#pragma omp for schedule(dynamic) nowait
    for (int task = 0; task < tasks; ++task) body(task);
    _mm_setcsr(own_mode);
  }
}

// Cuts `count` items into `parts` runs, and calls body(part, begin, end) for each.
template <class Body>
void in_parts(int count, int parts, const Body& body) {
  in_parallel(parts, [&](int part) {
    body(part, int(int64_t(count) * part / parts), int(int64_t(count) * (part + 1) / parts));
  });
}

// Calls body(row) for each row.
template <class Body>
void for_rows(int rows, const Body& body) {
  in_parts(rows, rows / 128 + 1, [&](int, int begin, int end) {
    for (int row = begin; row < end; ++row) body(row);
  });
}

// Aligned memory that only grows. Its contents are left from the last use.
class Scratch {
 public:
  float* floats(size_t count) {
    if (blocks_.size() * kLanes < count) blocks_.resize(count / kLanes + 1);
    return reinterpret_cast<float*>(blocks_.data());
  }

 private:
  struct alignas(4 * kLanes) Block {
    float values[kLanes];
  };
  std::vector<Block> blocks_;
};

}  // namespace sut::training
