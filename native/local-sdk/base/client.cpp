// Connections and sessions of the local grid.
#include <csignal>
#include <deque>

#include "link.h"

namespace soam {
namespace {

enum ApiState { Fresh, Initialized, Finished };
std::atomic<int> apiState(Fresh);

// A client of IBM's library is reported to abort at exit, even after a clean close. This imitates that.
struct AbortAtExit {
  ~AbortAtExit() {
    if (apiState != Fresh && hasQuirk("aborts-at-exit")) std::abort();
  }
} abortAtExit;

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

struct LocalItems : EnumItems {
  bool getNext(TaskOutputHandlePtr& output) throw(SoamException) override {
    if (next == outputs.size()) return false;
    output = outputs[next++];
    return true;
  }
  SoamULong getCount() const throw(SoamException) override { return outputs.size(); }

  std::vector<TaskOutputHandlePtr> outputs;
  size_t next = 0;
};

// Keeps the results of a session that has no callback until they are fetched.
class Inbox : public SessionCallback {
 public:
  void onResponse(TaskOutputHandlePtr& output) throw() override {
    std::lock_guard<std::mutex> lock(mutex_);
    outputs_.push_back(output);
    changed_.notify_all();
  }

  void onException(SoamException& error) throw() override {
    std::lock_guard<std::mutex> lock(mutex_);
    error_ = new SoamException(error);
    changed_.notify_all();
  }

  size_t size() {
    std::lock_guard<std::mutex> lock(mutex_);
    return outputs_.size();
  }

  void waitFor(size_t count, long seconds) {
    std::unique_lock<std::mutex> lock(mutex_);
    const auto ready = [&] { return outputs_.size() >= count || !error_.isNull(); };
    if (seconds < 0) changed_.wait(lock, ready);
    else changed_.wait_for(lock, std::chrono::seconds(seconds), ready);
  }

  EnumItems* take(size_t count) {
    std::lock_guard<std::mutex> lock(mutex_);
    if (outputs_.empty() && !error_.isNull()) throw *error_.operator->();
    const auto end = outputs_.begin() + std::min(count, outputs_.size());
    LocalItems* items = new LocalItems();
    items->outputs.assign(outputs_.begin(), end);
    outputs_.erase(outputs_.begin(), end);
    return items;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<TaskOutputHandlePtr> outputs_;
  SoamExceptionPtr error_;
};

class LocalSession : public Session {
 public:
  // Sends `verb`, which creates or opens the session. The last field says whether results come unasked.
  LocalSession(std::shared_ptr<Link> link, const SessionWishes& wishes, const char* verb,
               std::vector<std::string> fields)
      : link_(std::move(link)), flags_(wishes.flags), stuck_(has(SendOverlapped) && hasQuirk("stuck-pending")) {
    refuseInsideCallback("Creating or opening a session");
    if (has(SendOverlapped) && hasQuirk("no-overlap")) {
      throw Internals::error("SendOverlapped is not available.");
    }
    if (has(ReceiveAsync) && !wishes.callback) throw Internals::error("ReceiveAsync needs a callback.");
    fields.push_back(fetchesDirectly() ? "0" : "1");
    const std::string data = wishes.commonData ? LocalOutputStream::serialize(*wishes.commonData) : "";
    id_ = link_->answerTo(link_->ask(verb, fields, data, has(ReceiveAsync) ? wishes.callback : &inbox_));
  }
  ~LocalSession() {
    try {
      close(DestroyOnClose);
    } catch (const SoamException&) {
      // The broker ends the sessions of a client that has gone.
    }
  }

  const char* getId() const throw(SoamException) override { return id_.c_str(); }

  TaskInputHandle* sendTaskInput(TaskSubmissionAttributes& attributes) throw(SoamException) override {
    return send(Internals::input(attributes), Internals::tag(attributes));
  }

  TaskInputHandle* sendTaskInput(Message* input) throw(SoamException) override {
    return send(input, "");
  }

  EnumItems* fetchTaskOutput(SoamULong count, SoamLong seconds) throw(SoamException) override {
    refuseInsideCallback("fetchTaskOutput");
    if (has(ReceiveAsync)) throw Internals::error("This session's results go to its callback.");
    if (fetchesDirectly()) askFor(count - std::min(count, inbox_.size()));
    inbox_.waitFor(count, seconds);
    // Otherwise later results would leave the broker with nobody waiting for them.
    if (fetchesDirectly() && inbox_.size() < count) askFor(0);
    return inbox_.take(count);
  }

  void update(SessionUpdateAttributes& attributes) throw(SoamException) override {
    refuseInsideCallback("Session::update");
    Message* data = Internals::commonData(attributes);
    if (data) link_->answerTo(link_->ask("update", {id_}, LocalOutputStream::serialize(*data)));
  }

  void close(unsigned long flags) throw(SoamException) override {
    refuseInsideCallback("Session::close");
    if (closed_.exchange(true) || link_->hasEnded()) return;
    if (hasQuirk("close-frees-outputs")) ++closedSessions();
    link_->answerTo(link_->ask(flags == DetachOnClose ? "detach" : "close", {id_}));
  }

 private:
  TaskInputHandle* send(Message* input, const std::string& tag) {
    refuseInsideCallback("sendTaskInput");
    if (!input) throw Internals::error("The task has no input message.");
    const auto request = link_->ask("submit", {id_, tag}, LocalOutputStream::serialize(*input));
    if (!has(SendOverlapped)) link_->answerTo(request);
    return new LocalInputHandle(link_, request, stuck_);
  }

  void askFor(size_t count) {
    try {
      link_->answerTo(link_->ask("fetch", {id_, std::to_string(count)}));
    } catch (const SoamException&) {
      // The session is over, and the inbox has been told why.
    }
  }

  bool has(Flags flag) const { return flags_ & flag; }
  bool fetchesDirectly() const { return has(FetchResultsDirectly) && !has(ReceiveAsync); }

  const std::shared_ptr<Link> link_;
  const SoamUInt32 flags_;
  const bool stuck_;
  std::string id_;
  Inbox inbox_;
  std::atomic<bool> closed_{false};
};

class LocalConnection : public Connection {
 public:
  explicit LocalConnection(const char* application)
      : link_(std::make_shared<Link>()), id_(link_->answerTo(link_->ask("connect", {application}))) {}

  const char* getId() const throw(SoamException) override { return id_.c_str(); }

  ConnectionState getState() const throw(SoamException) override {
    if (link_->wasClosed()) return CLOSED;
    return link_->hasEnded() ? INVALID : ESTABLISHED;
  }

  Session* createSession(SessionCreationAttributes& attributes) throw(SoamException) override {
    const SessionWishes& wishes = Internals::wishes(attributes);
    const SessionPlacement placement = Internals::placement(attributes);
    return new LocalSession(link_, wishes, "create",
                            {wishes.name, wishes.type, wishes.tag, wishes.service,
                             std::to_string(wishes.priority), wishes.compress ? "1" : "0",
                             wishes.commonData ? "1" : "0", "0", std::to_string(placement.slotsPerTask),
                             placement.resourceGroups});
  }

  Session* openSession(const SessionOpenAttributes& attributes) throw(SoamException) override {
    const SessionWishes& wishes = Internals::wishes(attributes);
    return new LocalSession(link_, wishes, "open", {wishes.id});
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
  if (hasQuirk("aborts-in-uninitialize")) std::abort();
}

extern "C" void soambase_mark_placed(SessionWishes* wishes) { wishes->id = PlacedMark; }

extern "C" MessageCopy* soambase_copy(Message* message) {
  return message ? new LocalOutputStream::Copy(*message) : nullptr;
}

extern "C" Connection* soambase_connect(const char* application, const char* logon) {
  if (apiState != Initialized) throw Internals::error("Call SoamFactory::initialize before connect.");
  if (hasQuirk("crashes-on-connect")) std::raise(SIGKILL);
  if (hasQuirk("resets-signals")) std::signal(SIGTERM, SIG_DFL);
  const char* required = std::getenv("SOAM_LOCAL_LOGON");
  if (required && std::strcmp(required, logon) != 0) throw Internals::error("The user or password is wrong.");
  return new LocalConnection(application);
}

}  // namespace soam
