// Lets a long kernel end early, on every thread, when the caller is interrupted.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <thread>

namespace sl {

// Thrown on worker threads once the calling thread has been interrupted.
struct Stopped {};

class Stop {
 public:
  // `poll` runs only on the constructing thread, and throws to interrupt.
  explicit Stop(void (*poll)() = nullptr) : poll_(poll) {}

  // Costs a clock read on the calling thread: call it about every 10 us to 100 ms of work.
  void check() {
    if (stopped_.load(std::memory_order_relaxed)) throw Stopped{};
    if (!poll_ || std::this_thread::get_id() != owner_ || Clock::now() < next_poll_) return;
    next_poll_ = Clock::now() + kInterval;
    try {
      poll_();
    } catch (...) {
      stopped_ = true;
      throw;
    }
  }

  // For a loop whose steps are too short to check each one.
  void check_every(size_t period, size_t step) {
    if (step % period == period - 1) check();
  }

  static constexpr std::chrono::milliseconds kInterval{50};

 private:
  using Clock = std::chrono::steady_clock;
  void (*poll_)();
  std::atomic<bool> stopped_{false};
  std::thread::id owner_ = std::this_thread::get_id();
  Clock::time_point next_poll_ = Clock::now() + kInterval;
};

}  // namespace sl
