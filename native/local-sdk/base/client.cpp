// Connections, sessions and task handles of the local grid.
#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <thread>

#include "streams.h"
#include "wire.h"

namespace soam {
namespace {

enum ApiState { Fresh, Initialized, Finished };
std::atomic<int> apiState(Fresh);
thread_local bool insideCallback = false;

// IBM's SDK deadlocks in these cases; an error is just as unusable and easier to find.
void refuseInsideCallback(const std::string& call) {
  if (insideCallback) throw Internals::error(call + " cannot be called inside a session callback.");
}

// Fields from `at` on: text, code, then the type, text and code of the service's own exception, if any.
SoamException errorFrom(const Frame& frame, size_t at) {
  SoamException error = Internals::error(frame.text(at), frame.number(at + 1));
  if (!frame.text(at + 2).empty()) {
    Internals::embed(error,
                     Internals::error(frame.text(at + 3), frame.number(at + 4), frame.text(at + 2).c_str()));
  }
  return error;
}

class LocalOutputHandle : public TaskOutputHandle {
 public:
  explicit LocalOutputHandle(Frame frame) : frame_(std::move(frame)) {}
  const char* getId() const throw(SoamException) override { return frame_.text(2).c_str(); }
  bool isSuccessful() const throw(SoamException) override { return frame_.text(0) == "done"; }
  void populateTaskOutput(Message* message) const throw(SoamException) override {
    if (!isSuccessful()) throw errorFrom(frame_, 3);
    LocalInputStream::deserialize(frame_.payload, *message);
  }
  SoamException* getException() const throw(SoamException) override {
    return isSuccessful() ? 0 : new SoamException(errorFrom(frame_, 3));
  }

 private:
  const Frame frame_;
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

  bool hasEnded() {
    std::lock_guard<std::mutex> lock(mutex_);
    return ended_;
  }

 private:
  static SoamException lost() { return connectionError("The connection to the local grid has ended."); }

  void read() {
    insideCallback = true;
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

class LocalInputHandle : public TaskInputHandle {
 public:
  LocalInputHandle(std::shared_ptr<Link> link, std::shared_ptr<Request> request, bool stuck)
      : link_(std::move(link)), request_(std::move(request)), stuck_(stuck) {}

  const char* getId() const throw(SoamException) override {
    return request_->answered && request_->error.isNull() ? request_->value.c_str() : 0;
  }
  SubmissionState getSubmissionState() const throw(SoamException) override {
    if (!request_->answered) return SubmitPending;
    if (!request_->error.isNull()) return SubmitFailed;
    return stuck_ ? SubmitPending : SubmitCompleted;
  }
  SubmissionState waitForSubmissionComplete(long seconds, bool throwOnFailure) const
      throw(SoamException) override {
    link_->wait(*request_, seconds);
    if (stuck_ && getSubmissionState() == SubmitPending) link_->wait(Request(), seconds);
    const SubmissionState state = getSubmissionState();
    if (state == SubmitFailed && throwOnFailure) throw *request_->error.operator->();
    return state;
  }
  SoamException* getException() const throw(SoamException) override {
    return request_->answered ? request_->error.operator->() : 0;
  }

 private:
  const std::shared_ptr<Link> link_;
  const std::shared_ptr<Request> request_;
  const bool stuck_;
};

class LocalSession : public Session {
 public:
  LocalSession(std::shared_ptr<Link> link, std::string id, bool overlapped)
      : link_(std::move(link)),
        id_(std::move(id)),
        overlapped_(overlapped),
        stuck_(overlapped && hasQuirk("stuck-pending")) {}
  ~LocalSession() {
    try {
      close(DestroyOnClose);
    } catch (const SoamException&) {
      // The broker ends the sessions of a client that has gone.
    }
  }

  const char* getId() const throw(SoamException) override { return id_.c_str(); }

  TaskInputHandle* sendTaskInput(TaskSubmissionAttributes& attributes) throw(SoamException) override {
    refuseInsideCallback("sendTaskInput");
    Message* input = Internals::input(attributes);
    if (!input) throw Internals::error("The task has no input message.");
    const auto request = link_->ask("submit", {id_}, LocalOutputStream::serialize(*input));
    if (!overlapped_) link_->answerTo(request);
    return new LocalInputHandle(link_, request, stuck_);
  }

  void close(unsigned long) throw(SoamException) override {
    refuseInsideCallback("Session::close");
    if (closed_.exchange(true) || link_->hasEnded()) return;
    link_->answerTo(link_->ask("close", {id_}));
  }

 private:
  const std::shared_ptr<Link> link_;
  const std::string id_;
  const bool overlapped_;
  const bool stuck_;
  std::atomic<bool> closed_{false};
};

class LocalConnection : public Connection {
 public:
  explicit LocalConnection(const char* application)
      : link_(std::make_shared<Link>()), id_(link_->answerTo(link_->ask("connect", {application}))) {}

  const char* getId() const throw(SoamException) override { return id_.c_str(); }

  Session* createSession(SessionCreationAttributes& attributes) throw(SoamException) override {
    refuseInsideCallback("createSession");
    const bool overlapped = Internals::flags(attributes) & Session::SendOverlapped;
    if (overlapped && hasQuirk("no-overlap")) throw Internals::error("SendOverlapped is not available.");
    SessionCallback* callback = Internals::callback(attributes);
    if (!callback || !(Internals::flags(attributes) & Session::ReceiveAsync)) {
      throw Internals::error("The local grid needs the ReceiveAsync flag and a session callback.");
    }
    Message* commonData = Internals::commonData(attributes);
    const auto request =
        link_->ask("create", {Internals::name(attributes), Internals::type(attributes), commonData ? "1" : "0"},
                   commonData ? LocalOutputStream::serialize(*commonData) : std::string(), callback);
    return new LocalSession(link_, link_->answerTo(request), overlapped);
  }

  void close() throw(SoamException) override {
    refuseInsideCallback("Connection::close");
    link_->close();
  }

 private:
  const std::shared_ptr<Link> link_;
  const std::string id_;
};

}  // namespace

extern "C" void soambase_initialize() {
  int before = Fresh;
  apiState.compare_exchange_strong(before, Initialized);
  if (before == Finished) throw Internals::error("The API cannot be initialized again after uninitialize.");
}

extern "C" void soambase_uninitialize() {
  refuseInsideCallback("uninitialize");
  apiState = Finished;
}

extern "C" Connection* soambase_connect(const char* application) {
  if (apiState != Initialized) throw Internals::error("Call SoamFactory::initialize before connect.");
  return new LocalConnection(application);
}

}  // namespace soam
