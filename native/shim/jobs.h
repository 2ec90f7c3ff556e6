// Runs work on a chosen thread: one of the shim's own, or an SDK thread that waits inside a handler.
#ifndef SOAM_BRIDGE_JOBS_H
#define SOAM_BRIDGE_JOBS_H

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>

#include "failure.h"

namespace bridge {

// A queue of functions that one thread runs in order.
class Jobs {
 public:
  // The thread is detached because the SDK may block for ever, and that must not hold up an exit.
  static std::shared_ptr<Jobs> onNewThread() {
    std::shared_ptr<Jobs> jobs = std::make_shared<Jobs>();
    std::thread([jobs] { jobs->serve(); }).detach();
    return jobs;
  }

  void post(std::function<void()> job) {
    {
      std::lock_guard<std::mutex> lock(mutex_);
      if (finished_) throw std::logic_error("The thread for this work has ended.");
      waiting_.push_back(std::move(job));
    }
    changed_.notify_one();
  }

  // Waits for the job, so from JavaScript's thread it suits only work that stays in memory.
  void call(std::function<void()> job) {
    const auto done = std::make_shared<std::promise<Failure> >();
    std::future<Failure> outcome = done->get_future();
    post([job, done] { done->set_value(attempt(job)); });
    outcome.get().raise();
  }

  // Makes serve() return once the jobs that are already posted have run.
  void finish() {
    {
      std::lock_guard<std::mutex> lock(mutex_);
      finished_ = true;
    }
    // After the lock, or the thread would wake only to wait for it.
    changed_.notify_one();
  }

  void serve() {
    for (;;) {
      std::unique_lock<std::mutex> lock(mutex_);
      changed_.wait(lock, [this] { return finished_ || !waiting_.empty(); });
      if (waiting_.empty()) return;
      const std::function<void()> job = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      // Jobs report their own failures. This catches only a failure to report, for want of memory.
      attempt([&job] { job(); });
    }
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()> > waiting_;
  bool finished_ = false;
};

}  // namespace bridge

#endif
