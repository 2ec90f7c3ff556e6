// Matches the grid's responses to the tasks that were sent. A response names only the grid's id for its
// task, and may arrive before the send that would reveal that id has returned or been acknowledged.
//
// No SDK call is made while the mutex is held: the SDK may hold a lock of its own around callbacks.
#ifndef SOAM_BRIDGE_SUBMISSIONS_H
#define SOAM_BRIDGE_SUBMISSIONS_H

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "events.h"

namespace bridge {

// Results that wait for JavaScript to read them.
class Outputs {
 public:
  typedef std::shared_ptr<soam::TaskOutputHandlePtr> Handle;

  void add(uint64_t task, const Handle& handle) {
    std::lock_guard<std::mutex> lock(mutex_);
    handles_[task] = handle;
  }

  Handle find(uint64_t task) {
    std::lock_guard<std::mutex> lock(mutex_);
    const auto found = handles_.find(task);
    if (found == handles_.end()) throw std::logic_error("This task has no output to read.");
    return found->second;
  }

  // For results that no send of ours explains. The caller's ids never get this high.
  uint64_t newId() { return ++lastId_; }

  void release(uint64_t task) {
    const Handle freedAfterUnlock = find(task);
    std::lock_guard<std::mutex> lock(mutex_);
    handles_.erase(task);
  }

 private:
  std::mutex mutex_;
  std::unordered_map<uint64_t, Handle> handles_;
  std::atomic<uint64_t> lastId_{uint64_t(1) << 52};
};

class Submissions {
 public:
  Submissions(Events& events, Outputs& outputs, uint64_t session)
      : events_(events), outputs_(outputs), session_(session) {}

  // Keeps the SDK's own queue of overlapped sends short. False once stopped; else add or abandon must follow.
  bool reserve() {
    std::unique_lock<std::mutex> lock(mutex_);
    roomMade_.wait(lock, [this] { return stopped_ || unidentified_ < MaxUnidentified; });
    if (stopped_) return false;
    ++unidentified_;
    return true;
  }

  void abandon() {
    std::unique_lock<std::mutex> lock(mutex_);
    makeRoom(lock);
  }

  // The message is kept because an overlapped send might serialize it later.
  void add(uint64_t task, const std::shared_ptr<soam::Message>& message,
           const soam::TaskInputHandlePtr& handle, bool acknowledged) {
    const SentPtr sent(new Sent{task, message, handle, std::string()});
    {
      std::lock_guard<std::mutex> lock(mutex_);
      unacknowledged_[task] = sent;
    }
    if (acknowledged) return settle(sent, soam::TaskInputHandle::SubmitCompleted);
    identify(sent);
    added_.notify_one();
  }

  void onResponse(soam::TaskOutputHandlePtr& output) {
    const std::string id = textOf(output->getId());
    const Outputs::Handle handle = std::make_shared<soam::TaskOutputHandlePtr>(output);
    std::unique_lock<std::mutex> lock(mutex_);
    const auto known = tasksById_.find(id);
    if (known != tasksById_.end()) {
      const uint64_t task = known->second;
      tasksById_.erase(known);
      lock.unlock();
      return deliver(task, id, handle);
    }
    early_[id] = handle;
    if (unidentified_ == 0) return deliverUnclaimed(lock);
    lock.unlock();
    // A handle can have its id while its state still says pending, so do not leave this to watch().
    for (SentPtr sent = after(0); sent && identify(sent) && isEarly(id);) {
      sent = after(sent->task);
    }
  }

  // Waits for overlapped sends to be acknowledged or to fail. Runs on a thread of its own until stop().
  void watch() {
    while (const SentPtr oldest = waitForOldest()) {
      if (check(oldest, true)) continue;
      // One send that stays pending must not hide what became of later ones.
      for (SentPtr sent = after(oldest->task); sent; sent = after(sent->task)) check(sent, false);
    }
  }

  void stop() {
    std::lock_guard<std::mutex> lock(mutex_);
    stopped_ = true;
    added_.notify_all();
    roomMade_.notify_all();
  }

  // Drops the SDK's handles, which must not outlive their session.
  void clear() {
    std::map<uint64_t, SentPtr> unacknowledged;
    std::map<std::string, Outputs::Handle> early;
    std::lock_guard<std::mutex> lock(mutex_);
    unacknowledged.swap(unacknowledged_);
    early.swap(early_);
  }

 private:
  struct Sent {
    const uint64_t task;
    const std::shared_ptr<soam::Message> message;
    soam::TaskInputHandlePtr handle;
    std::string id;
  };
  typedef std::shared_ptr<Sent> SentPtr;
  enum { MaxUnidentified = 1024, WaitSeconds = 1 };

  SentPtr waitForOldest() {
    std::unique_lock<std::mutex> lock(mutex_);
    added_.wait(lock, [this] { return stopped_ || !unacknowledged_.empty(); });
    return stopped_ ? SentPtr() : unacknowledged_.begin()->second;
  }

  SentPtr after(uint64_t task) {
    std::lock_guard<std::mutex> lock(mutex_);
    const auto next = unacknowledged_.upper_bound(task);
    return next == unacknowledged_.end() ? SentPtr() : next->second;
  }

  bool isEarly(const std::string& id) {
    std::lock_guard<std::mutex> lock(mutex_);
    return early_.count(id) > 0;
  }

  // False if the send is still pending.
  bool check(const SentPtr& sent, bool wait) {
    soam::TaskInputHandle::SubmissionState state = soam::TaskInputHandle::SubmitPending;
    const Failure failure = attempt([&] {
      state = wait ? sent->handle->waitForSubmissionComplete(WaitSeconds, false)
                   : sent->handle->getSubmissionState();
      settle(sent, state);
    });
    if (failure.happened) reject(sent, failure);
    return failure.happened || state == soam::TaskInputHandle::SubmitCompleted ||
           state == soam::TaskInputHandle::SubmitFailed;
  }

  void settle(const SentPtr& sent, soam::TaskInputHandle::SubmissionState state) {
    if (state == soam::TaskInputHandle::SubmitFailed) {
      return reject(sent, failureOf(sent->handle->getException()));
    }
    const bool identified = identify(sent);
    if (state != soam::TaskInputHandle::SubmitCompleted) return;
    if (!identified) return reject(sent, Failure("The SDK gave no id for a task that it had sent."));
    std::lock_guard<std::mutex> lock(mutex_);
    if (unacknowledged_.erase(sent->task)) events_.emit(SB_TASK_SENT, sent->task, {sent->id});
  }

  void reject(const SentPtr& sent, const Failure& failure) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (!unacknowledged_.erase(sent->task)) return;
    events_.fail(SB_FAILED, sent->task, failure);
    if (sent->id.empty()) makeRoom(lock);
    else tasksById_.erase(sent->id);
  }

  // False if the handle has no id yet.
  bool identify(const SentPtr& sent) {
    std::string id;
    // An SDK may well throw, rather than return null, for an id that it does not have.
    attempt([&] { id = textOf(sent->handle->getId()); });
    if (id.empty()) return false;
    Outputs::Handle answer;
    std::unique_lock<std::mutex> lock(mutex_);
    if (!sent->id.empty() || !unacknowledged_.count(sent->task)) return true;
    sent->id = id;
    const auto answered = early_.find(id);
    if (answered == early_.end()) {
      tasksById_[id] = sent->task;
    } else {
      answer = answered->second;
      early_.erase(answered);
    }
    makeRoom(lock);
    if (answer) deliver(sent->task, id, answer);
    return true;
  }

  // Releases the lock.
  void makeRoom(std::unique_lock<std::mutex>& lock) {
    if (unidentified_-- == MaxUnidentified) roomMade_.notify_one();
    if (unidentified_ == 0) deliverUnclaimed(lock);
    else lock.unlock();
  }

  // Once every send has its id, any result left over is for an earlier client's task. Releases the lock.
  void deliverUnclaimed(std::unique_lock<std::mutex>& lock) {
    std::map<std::string, Outputs::Handle> unclaimed;
    unclaimed.swap(early_);
    lock.unlock();
    for (const auto& entry : unclaimed) {
      const uint64_t task = outputs_.newId();
      events_.emit(SB_TASK_FOUND, session_, {std::to_string(task)});
      deliver(task, entry.first, entry.second);
    }
  }

  void deliver(uint64_t task, const std::string& id, const Outputs::Handle& handle) {
    const SentPtr freedAfterUnlock = after(task - 1);
    {
      std::lock_guard<std::mutex> lock(mutex_);
      unacknowledged_.erase(task);
    }
    Failure failure;
    const Failure trouble = attempt([&] {
      if (!(*handle)->isSuccessful()) failure = failureOf((*handle)->getException());
      else outputs_.add(task, handle);
    });
    if (trouble.happened) failure = trouble;
    if (failure.happened) events_.fail(SB_TASK_FAILED, task, failure, id);
    else events_.emit(SB_TASK_DONE, task, {id});
  }

  Events& events_;
  Outputs& outputs_;
  const uint64_t session_;
  std::mutex mutex_;
  std::condition_variable added_;
  std::condition_variable roomMade_;
  // Task numbers rise, so this is in the order of sending.
  std::map<uint64_t, SentPtr> unacknowledged_;
  std::unordered_map<std::string, uint64_t> tasksById_;
  std::map<std::string, Outputs::Handle> early_;
  size_t unidentified_ = 0;
  bool stopped_ = false;
};

}  // namespace bridge

#endif
