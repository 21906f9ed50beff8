// Aligned memory that is not touched until it is used.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace sut {

constexpr size_t round_up(size_t n, size_t multiple) {
  return (n + multiple - 1) / multiple * multiple;
}
constexpr int divide_up(int n, int by) { return (n + by - 1) / by; }

template <class T>
class Buffer {
 public:
  Buffer() = default;

  // Weights are read from end to end on every tick: `huge` pages spare them TLB misses.
  explicit Buffer(size_t count, bool huge = false) {
    const size_t bytes = count * sizeof(T) + 1;
    const size_t alignment = huge && bytes >= kHugePage ? kHugePage : kCacheLine;
    data_.reset(static_cast<T*>(std::aligned_alloc(alignment, round_up(bytes, alignment))));
    if (!data_) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    if (alignment == kHugePage) madvise(data_.get(), round_up(bytes - 1, kHugePage), MADV_HUGEPAGE);
#endif
  }

  T* get() const { return data_.get(); }

 private:
  static constexpr size_t kCacheLine = 64, kHugePage = 2 << 20;
  struct Free {
    void operator()(T* p) const { std::free(p); }
  };
  std::unique_ptr<T, Free> data_;
};

// Memory for all of a model's packed weights. They lie end to end, so that small matrices get huge
// pages too and large ones waste none.
class Arena {
 public:
  uint8_t* take(size_t bytes) {
    bytes = round_up(bytes, 64);
    if (bytes > left_) {
      left_ = std::max(bytes, kChunk);
      next_ = chunks_.emplace_back(left_, /*huge=*/true).get();
    }
    left_ -= bytes, next_ += bytes;
    return next_ - bytes;
  }

 private:
  static constexpr size_t kChunk = 64 << 20;
  std::vector<Buffer<uint8_t>> chunks_;
  uint8_t* next_ = nullptr;
  size_t left_ = 0;
};

// [rows][width], each row on cache lines of its own so that threads do not share them. An odd
// number of lines, or one column of many rows would crowd into a few sets of the cache.
template <class T>
class Table {
 public:
  Table(size_t rows, size_t width)
      : stride_(((width + kPerLine - 1) / kPerLine | 1) * kPerLine), data_(rows * stride_) {}
  T* operator[](size_t row) const { return data_.get() + row * stride_; }

 private:
  static constexpr size_t kPerLine = 64 / sizeof(T);
  size_t stride_;
  Buffer<T> data_;
};

}  // namespace sut
