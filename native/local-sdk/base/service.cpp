// The loop behind ServiceContainer::run on the local grid, and the contexts that it hands out.
#include <pthread.h>
#include <sys/syscall.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

#include "streams.h"
#include "wire.h"

namespace soam {
namespace {

class LocalServiceContext : public ServiceContext {
 public:
  explicit LocalServiceContext(const Frame& create) : create_(create) {}
  const char* getServiceName() const throw(SoamException) override { return create_.text(1).c_str(); }
  const char* getApplicationName() const throw(SoamException) override { return create_.text(2).c_str(); }
  const char* getConsumerId() const throw(SoamException) override { return create_.text(3).c_str(); }
  const char* getDeployDirectory() const throw(SoamException) override { return create_.text(4).c_str(); }
  const char* getLogDirectory() const throw(SoamException) override { return create_.text(5).c_str(); }
  InterruptEvent getLastInterruptEvent(SoamULong& gracePeriod) const throw(SoamException) override {
    gracePeriod = gracePeriod_;
    return event_;
  }

  void setControlCode(SoamInt code) throw(SoamException) override { controlCode = code; }

  void record(InterruptEvent event, SoamULong gracePeriod) {
    gracePeriod_ = gracePeriod;
    event_ = event;
  }

  std::atomic<int> controlCode{0};

 private:
  const Frame create_;
  std::atomic<InterruptEvent> event_{InterruptNone};
  std::atomic<SoamULong> gracePeriod_{0};
};

// A frame that a context may use only on the handlers' thread, and only until it expires.
class Loan {
 public:
  explicit Loan(Frame frame) : frame_(std::move(frame)), thread_(std::this_thread::get_id()) {}
  const Frame& frame() const {
    if (onUse) onUse();
    if (std::this_thread::get_id() != thread_) {
      throw Internals::error("A context can be used only on the thread that runs the handlers.");
    }
    if (frame_.fields.empty()) throw Internals::error("This context is no longer valid.");
    return frame_;
  }
  const std::string& payload() const {
    if (discarded_) throw Internals::error("The message has been discarded.");
    return frame().payload;
  }
  void discard() {
    std::string().swap(const_cast<Frame&>(frame()).payload);
    discarded_ = true;
  }
  void renew(Frame frame) {
    frame_ = std::move(frame);
    discarded_ = false;
  }
  void expire() { renew(Frame()); }

  std::function<void()> onUse;

 private:
  Frame frame_;
  bool discarded_ = false;
  const std::thread::id thread_;
};

struct LocalSessionContext : SessionContext {
  explicit LocalSessionContext(Frame enter) : loan(std::move(enter)) {}
  const char* getSessionId() const throw(SoamException) override { return loan.frame().text(1).c_str(); }
  void populateCommonData(Message& message) const throw(SoamException) override {
    LocalInputStream::deserialize(loan.payload(), message);
  }
  bool isUpdated(const SessionUpdateTypes) throw(SoamException) override {
    return loan.frame().text(0) == "SessionUpdate";
  }
  void discardCommonData() throw(SoamException) override { loan.discard(); }

  Loan loan;
};

struct LocalTaskContext : TaskContext {
  explicit LocalTaskContext(Frame invoke) : loan(std::move(invoke)) {}
  const char* getSessionId() const throw(SoamException) override { return loan.frame().text(1).c_str(); }
  const char* getTaskId() const throw(SoamException) override { return loan.frame().text(2).c_str(); }
  void populateTaskInput(Message& message) const throw(SoamException) override {
    static const bool once = hasQuirk("input-read-once");
    if (once && wasRead) throw Internals::error("The task's input has been read already.");
    wasRead = true;
    LocalInputStream::deserialize(loan.payload(), message);
  }
  void discardInputMessage() throw(SoamException) override { loan.discard(); }
  void setTaskOutput(Message& message) throw(SoamException) override {
    loan.frame();
    output = LocalOutputStream::serialize(message);
  }

  Loan loan;
  std::string output;
  mutable bool wasRead = false;
};

class Instance {
 public:
  Instance(ServiceContainer& container, const char* token)
      : container_(container), wire_(std::getenv("SOAM_LOCAL_GRID")) {
    wire_.send({"register", token});
  }

  void serve() {
    Frame call;
    if (!wire_.receive(call)) throw connectionError("The local grid refused this instance.");
    service_ = new LocalServiceContext(call);
    std::thread listener(&Instance::listen, this);
    for (;; call = nextCall()) {
      const bool last = call.text(0) == "DestroyService";
      answer(std::move(call));
      if (last) break;
    }
    {
      std::lock_guard<std::mutex> lock(mutex_);
      finished_ = true;
      changed_.notify_all();
    }
    wire_.hangUp();
    listener.join();
  }

 private:
  enum TaskState { None, Queued, Begun };

  void setTask(TaskState state) {
    std::lock_guard<std::mutex> lock(mutex_);
    task_ = state;
    changed_.notify_all();
  }

  // Handlers occupy the serving thread, so interrupts need a thread of their own.
  void listen() {
    for (Frame frame; wire_.receive(frame);) {
      if (frame.text(0) == "interrupt") interrupt(frame.text(1) == "suspended", frame.number(2));
      else enqueue(std::move(frame));
    }
    // With the broker gone, nobody else would end a handler that never returns.
    const std::chrono::milliseconds grace(2000);
    interrupt(false, grace.count());
    enqueue(Frame{{"DestroyService"}, ""});
    std::unique_lock<std::mutex> lock(mutex_);
    if (!changed_.wait_for(lock, grace, [this] { return finished_; })) _exit(1);
  }

  void interrupt(bool suspended, SoamULong gracePeriod) {
    {
      // A handler that has not yet looked at its task would not know what the interrupt is for.
      std::unique_lock<std::mutex> lock(mutex_);
      changed_.wait_for(lock, std::chrono::seconds(1), [this] { return task_ != Queued; });
      if (task_ == None) return;
    }
    service_->record(suspended ? ServiceContext::InterruptTaskSuspended : ServiceContext::InterruptTaskKilled,
                     gracePeriod);
    ServiceContextPtr context = service_.operator->();
    try {
      container_.onServiceInterrupt(context);
    } catch (...) {
      // Symphony ignores exceptions from this handler.
    }
  }

  void enqueue(Frame call) {
    std::lock_guard<std::mutex> lock(mutex_);
    if (call.text(0) == "Invoke") task_ = Queued;
    calls_.push_back(std::move(call));
    changed_.notify_all();
  }

  Frame nextCall() {
    std::unique_lock<std::mutex> lock(mutex_);
    changed_.wait(lock, [this] { return !calls_.empty(); });
    Frame call = std::move(calls_.front());
    calls_.pop_front();
    return call;
  }

  void answer(Frame call) {
    const auto reply = [this](const char* event, const char* text, int code, const std::string& output) {
      wire_.send({event, std::to_string(service_->controlCode), text, std::to_string(code)}, output);
    };
    try {
      reply("return", "", 0, dispatch(std::move(call)));
    } catch (const FatalException& error) {
      reply("fatal", error.what(), error.getErrorCode(), "");
    } catch (const SoamException& error) {
      reply("failure", error.what(), error.getErrorCode(), "");
    } catch (const std::exception& error) {
      reply("failure", error.what(), 0, "");
    } catch (...) {
      reply("failure", "The service threw an exception of an unknown type.", 0, "");
    }
  }

  std::string dispatch(Frame call) {
    const std::string method = call.text(0);
    if (method == "Invoke") return invoke(std::move(call));
    if (method == "CreateService") {
      ServiceContextPtr context = service_.operator->();
      container_.onCreateService(context);
    } else if (method == "SessionEnter") {
      session_ = new LocalSessionContext(std::move(call));
      SessionContextPtr context = session_.operator->();
      container_.onSessionEnter(context);
    } else if (method == "SessionUpdate") {
      session_->loan.renew(std::move(call));
      SessionContextPtr context = session_.operator->();
      container_.onSessionUpdate(context);
    } else if (method == "SessionLeave") {
      container_.onSessionLeave();
      if (!session_.isNull()) session_->loan.expire();
    } else {
      container_.onDestroyService();
    }
    return std::string();
  }

  std::string invoke(Frame call) {
    LocalTaskContext* task = new LocalTaskContext(std::move(call));
    TaskContextPtr context = task;
    struct Scope {
      Loan& loan;
      Instance& instance;
      ~Scope() {
        loan.onUse = nullptr;
        loan.expire();
        instance.setTask(None);
      }
    } scope = {task->loan, *this};
    task->loan.onUse = [this] { setTask(Begun); };
    container_.onInvoke(context);
    return std::move(task->output);
  }

  ServiceContainer& container_;
  Wire wire_;
  SoamSmartPtr<LocalServiceContext> service_;
  SoamSmartPtr<LocalSessionContext> session_;
  std::mutex mutex_;
  std::condition_variable changed_;
  // Holds at most two: the broker waits for each answer, and the last call is added here.
  std::deque<Frame> calls_;
  TaskState task_ = None;
  bool finished_ = false;
};

}  // namespace

extern "C" void soambase_serve(ServiceContainer* container) {
  const char* token = std::getenv("SOAM_LOCAL_INSTANCE");
  if (!token) throw Internals::error("This process was not started by the grid.");
  if (hasQuirk("main-thread-only") && syscall(SYS_gettid) != getpid()) {
    throw Internals::error("run must be called on the main thread.");
  }
  if (hasQuirk("no-fork")) pthread_atfork(0, 0, [] { _exit(1); });
  Instance(*container, token).serve();
}

}  // namespace soam
