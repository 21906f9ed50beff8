// A thread pool with no barrier.
//
// Each thread has a run of consecutive tasks, so that it streams through its own part of a matrix,
// and then takes what the others have left. The caller is one of them. It waits only for tasks that
// have been started, never for a thread to turn up, so a busy machine slows it only a little.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace sut {

class Pool {
 public:
  explicit Pool(int threads);
  ~Pool();

  int threads() const { return int(workers_.size()) + 1; }

  // Calls body(task, thread) for each task. `macs` is the rough total cost.
  template <class Body>
  void run(int tasks, int64_t macs, const Body& body) {
    if (tasks < 2 || macs < kMinSharedMacs || workers_.empty()) {
      for (int task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    share(tasks, &body, [](const void* context, int task, int thread) {
      (*static_cast<const Body*>(context))(task, thread);
    });
  }

 private:
  using Call = void (*)(const void* context, int task, int thread);
  static constexpr int64_t kMinSharedMacs = 150'000;  // below this, handing over costs more

  struct alignas(64) Run {
    std::atomic<int> unclaimed{0};
    int end = 0;
  };

  void share(int tasks, const void* context, Call call);
  void work(int thread);
  void serve(int thread);
  void stop();

  // Written only while no task is unclaimed or running, and read only after a claim.
  const void* context_ = nullptr;
  Call call_ = nullptr;
  std::vector<Run> runs_;  // per thread

  alignas(64) std::atomic<int> unfinished_{0};
  alignas(64) std::atomic<int> sleepers_{0};
  bool stopping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
};

}  // namespace sut
