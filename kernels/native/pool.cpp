#include "pool.h"

#include <chrono>

namespace sut {
namespace {

// Long enough to bridge the host's work between two ticks, also on a slow machine, where waking a
// thread is dearest. The wait yields, so it keeps no other process from the core.
constexpr auto kSpinTime = std::chrono::microseconds(1000);
constexpr int kSpinsBeforeYield = 4000;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

Pool::Pool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread)
      workers_.emplace_back(&Pool::serve, this, thread);
  } catch (...) {
    stop();
    throw;
  }
}

Pool::~Pool() { stop(); }

void Pool::stop() {
  {
    std::lock_guard<std::mutex> lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (auto& worker : workers_) worker.join();
}

void Pool::share(int tasks, const void* context, Call call) {
  context_ = context, call_ = call, tasks_ = tasks;
  unfinished_.store(tasks, std::memory_order_relaxed);
  unclaimed_.store(tasks);
  if (sleepers_.load() > 0) {
    // A worker holds the mutex from counting itself until it waits, so it cannot miss this.
    {
      std::lock_guard<std::mutex> lock(mutex_);
    }
    wake_.notify_all();
  }
  while (run_one(0)) {
  }
  for (int spins = 0; unfinished_.load(std::memory_order_acquire) > 0; ++spins)
    spins < kSpinsBeforeYield ? relax() : std::this_thread::yield();
}

bool Pool::run_one(int thread) {
  int left = unclaimed_.load(std::memory_order_relaxed);
  do {
    if (left == 0) return false;
  } while (!unclaimed_.compare_exchange_weak(left, left - 1, std::memory_order_acquire));
  call_(context_, tasks_ - left, thread);
  unfinished_.fetch_sub(1, std::memory_order_release);
  return true;
}

void Pool::serve(int thread) {
  using Clock = std::chrono::steady_clock;
  for (;;) {
    while (run_one(thread)) {
    }
    const auto deadline = Clock::now() + kSpinTime;
    for (int spins = 1; unclaimed_.load(std::memory_order_relaxed) == 0; ++spins) {
      relax();
      if (spins % 256 != 0) continue;
      std::this_thread::yield();
      if (Clock::now() < deadline) continue;
      std::unique_lock<std::mutex> lock(mutex_);
      ++sleepers_;
      if (!stopping_ && unclaimed_.load() == 0) wake_.wait(lock);
      --sleepers_;
      if (stopping_) return;
      break;
    }
  }
}

}  // namespace sut
