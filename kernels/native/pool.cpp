#include "pool.h"

#include <chrono>

namespace sut {
namespace {

// Long enough to bridge the host's work between two ticks, also on a slow machine, where waking a
// thread is dearest. The wait yields, so it keeps no other process from the core.
constexpr auto kSpinTime = std::chrono::microseconds(1000);
constexpr int kSpinsBeforeYield = 4000;

// The pool that was last given work. The workers of any other stop spinning at once, or a draft
// model and its large model would compete for the cores each time that they changed over.
std::atomic<const Pool*> latest{nullptr};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

Pool::Pool(int threads) : runs_(threads) {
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
  if (latest.load(std::memory_order_relaxed) != this) latest.store(this);
  context_ = context, call_ = call;
  unfinished_.store(tasks, std::memory_order_relaxed);
  const int64_t count = runs_.size();
  for (int thread = 0, start = 0; thread < count; ++thread) {
    const int end = runs_[thread].end = int((tasks * (thread + int64_t(1)) + count - 1) / count);
    runs_[thread].unclaimed.store(end - start);
    start = end;
  }
  if (sleepers_.load() > 0) {
    // A worker holds the mutex from counting itself until it waits, so it cannot miss this.
    {
      std::lock_guard<std::mutex> lock(mutex_);
    }
    wake_.notify_all();
  }
  work(0);
  for (int spins = 0; unfinished_.load(std::memory_order_acquire) > 0; ++spins)
    spins < kSpinsBeforeYield ? relax() : std::this_thread::yield();
}

void Pool::work(int thread) {
  int done = 0;
  for (size_t turn = 0; turn < runs_.size(); ++turn) {
    Run& run = runs_[(thread + turn) % runs_.size()];
    for (int left = run.unclaimed.load(std::memory_order_relaxed); left > 0;) {
      if (!run.unclaimed.compare_exchange_weak(left, left - 1, std::memory_order_acquire)) continue;
      call_(context_, run.end - left, thread);
      ++done, --left;
    }
  }
  if (done) unfinished_.fetch_sub(done, std::memory_order_release);
}

void Pool::serve(int thread) {
  using Clock = std::chrono::steady_clock;
  const std::atomic<int>& unclaimed = runs_[thread].unclaimed;
  for (;;) {
    work(thread);
    const auto deadline = Clock::now() + kSpinTime;
    for (int spins = 1; unclaimed.load(std::memory_order_relaxed) == 0; ++spins) {
      relax();
      if (spins % 256 != 0) continue;
      std::this_thread::yield();
      if (latest.load(std::memory_order_relaxed) == this && Clock::now() < deadline) continue;
      std::unique_lock<std::mutex> lock(mutex_);
      ++sleepers_;
      if (!stopping_ && unclaimed.load() == 0) wake_.wait(lock);
      --sleepers_;
      if (stopping_) return;
      break;
    }
  }
}

}  // namespace sut
