// A client's socket to the broker: requests and their answers, and the results that come unasked.
#ifndef SOAM_LOCAL_LINK_H
#define SOAM_LOCAL_LINK_H

#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <thread>

#include "streams.h"
#include "wire.h"

namespace soam {

inline bool& insideCallback() {
  static thread_local bool inside = false;
  return inside;
}

// IBM's SDK deadlocks in these cases; an error is just as unusable and easier to find.
inline void refuseInsideCallback(const std::string& call) {
  if (insideCallback()) throw Internals::error(call + " cannot be called inside a session callback.");
}

// Fields from `at` on: text, code, then the type, text and code of the service's own exception, if any.
inline SoamException errorFrom(const Frame& frame, size_t at) {
  SoamException error = Internals::error(frame.text(at), frame.number(at + 1));
  if (!frame.text(at + 2).empty()) {
    Internals::embed(error,
                     Internals::error(frame.text(at + 3), frame.number(at + 4), frame.text(at + 2).c_str()));
  }
  return error;
}

inline std::atomic<int>& closedSessions() {
  static std::atomic<int> count(0);
  return count;
}

class LocalOutputHandle : public TaskOutputHandle {
 public:
  explicit LocalOutputHandle(Frame frame) : frame_(std::move(frame)) {}
  const char* getId() const throw(SoamException) override { return frame_.text(2).c_str(); }
  bool isSuccessful() const throw(SoamException) override { return frame_.text(0) == "done"; }
  void populateTaskOutput(Message* message) const throw(SoamException) override {
    if (!isSuccessful()) throw errorFrom(frame_, 3);
    if (closedBefore_ != closedSessions()) throw Internals::error("The output has gone with its session.");
    LocalInputStream::deserialize(frame_.payload, *message);
  }
  SoamException* getException() const throw(SoamException) override {
    return isSuccessful() ? 0 : new SoamException(errorFrom(frame_, 3));
  }

 private:
  const Frame frame_;
  const int closedBefore_ = closedSessions();
};

struct Request {
  std::atomic<bool> answered{false};
  // Set before `answered`, and constant afterwards.
  std::string value;
  SoamExceptionPtr error;
  // For a new session: registered with the reply, so that nothing the broker sends next is missed.
  SessionCallback* callback = 0;
};

// One socket, and the thread that reads replies and runs callbacks.
class Link {
 public:
  Link() : wire_(std::getenv("SOAM_HOME")), reader_(&Link::read, this) {}
  ~Link() { close(); }

  std::shared_ptr<Request> ask(const char* verb, std::vector<std::string> fields,
                               const std::string& payload = std::string(), SessionCallback* callback = 0) {
    std::shared_ptr<Request> request = std::make_shared<Request>();
    request->callback = callback;
    {
      std::lock_guard<std::mutex> lock(mutex_);
      if (ended_) throw lost();
      fields.insert(fields.begin(), {verb, std::to_string(++lastRequest_)});
      requests_[fields[1]] = request;
    }
    wire_.send(fields, payload);
    return request;
  }

  void wait(const Request& request, long seconds) {
    std::unique_lock<std::mutex> lock(mutex_);
    const auto answered = [&request] { return request.answered.load(); };
    if (seconds < 0) changed_.wait(lock, answered);
    else changed_.wait_for(lock, std::chrono::seconds(seconds), answered);
  }

  std::string answerTo(const std::shared_ptr<Request>& request) {
    wait(*request, globalConst(TimeoutInfinite));
    if (!request->error.isNull()) throw *request->error.operator->();
    return request->value;
  }

  void close() {
    if (closing_.exchange(true)) return;
    wire_.hangUp();
    reader_.join();
  }

  bool wasClosed() const { return closing_; }

  bool hasEnded() {
    std::lock_guard<std::mutex> lock(mutex_);
    return ended_;
  }

 private:
  static SoamException lost() { return connectionError("The connection to the local grid has ended."); }

  void read() {
    insideCallback() = true;
    for (Frame frame; wire_.receive(frame);) {
      const std::string verb = frame.text(0);
      if (verb == "ok" || verb == "refused") answer(frame);
      else notify(verb, frame);
    }
    SoamException error = lost();
    if (!closing_) {
      for (const auto& entry : callbacks_) entry.second->onException(error);
    }
    std::lock_guard<std::mutex> lock(mutex_);
    ended_ = true;
    for (const auto& entry : requests_) {
      entry.second->error = new SoamException(error);
      entry.second->answered = true;
    }
    requests_.clear();
    changed_.notify_all();
  }

  void answer(const Frame& frame) {
    std::lock_guard<std::mutex> lock(mutex_);
    const auto found = requests_.find(frame.text(1));
    if (found == requests_.end()) return;
    Request& request = *found->second;
    if (frame.text(0) == "ok") request.value = frame.text(2);
    else request.error = new SoamException(errorFrom(frame, 2));
    if (request.callback && request.error.isNull()) callbacks_[request.value] = request.callback;
    request.answered = true;
    requests_.erase(found);
    changed_.notify_all();
  }

  void notify(const std::string& verb, Frame& frame) {
    const auto found = callbacks_.find(frame.text(1));
    if (found == callbacks_.end()) return;
    if (verb == "done" || verb == "failed") {
      TaskOutputHandlePtr output = new LocalOutputHandle(std::move(frame));
      found->second->onResponse(output);
      return;
    }
    if (verb == "aborted") {
      SoamException error = errorFrom(frame, 2);
      found->second->onException(error);
    }
    callbacks_.erase(found);
  }

  Wire wire_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::shared_ptr<Request> > requests_;
  // Used by the reading thread alone.
  std::map<std::string, SessionCallback*> callbacks_;
  unsigned long lastRequest_ = 0;
  bool ended_ = false;
  std::atomic<bool> closing_{false};
  std::thread reader_;
};

}  // namespace soam

#endif
