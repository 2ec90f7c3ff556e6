// The service side. Each handler announces itself to JavaScript and waits for it to finish. Meanwhile the
// handler's thread makes every call on the contexts, since nothing says that another thread may.
#ifndef SOAM_BRIDGE_SERVICE_H
#define SOAM_BRIDGE_SERVICE_H

#include "events.h"
#include "messages.h"

namespace bridge {

class Service : public soam::ServiceContainer {
 public:
  Service(Events& events, uint64_t id) : events_(events), id_(id) {}

  void start() {
    std::thread([this] {
      const Failure failure = attempt([this] { run(); });
      attempt([&] { events_.finish(id_, failure); });
    }).detach();
  }

  void onCreateService(soam::ServiceContextPtr& service) override {
    handle(SB_CREATE_SERVICE,
           {textOf(service->getServiceName()), textOf(service->getApplicationName()),
            textOf(service->getConsumerId()), textOf(service->getDeployDirectory()),
            textOf(service->getLogDirectory())});
  }

  void onSessionEnter(soam::SessionContextPtr& session) override {
    handle(SB_SESSION_ENTER, {textOf(session->getSessionId())}, 0, &session);
  }

  void onInvoke(soam::TaskContextPtr& task) override {
    handle(SB_INVOKE, {textOf(task->getSessionId()), textOf(task->getTaskId())}, &task);
  }

  void onSessionLeave() override { handle(SB_SESSION_LEAVE, {}); }

  void onDestroyService() override { handle(SB_DESTROY_SERVICE, {}); }

  void onServiceInterrupt(soam::ServiceContextPtr&) override { events_.emit(SB_INTERRUPT, id_); }

  // The rest is called from JavaScript's thread.

  std::shared_ptr<Jobs> handlerThread() { return current()->thread; }

  // The result is for handlerThread() to call.
  Populate source(uint64_t which) {
    const std::shared_ptr<Call> call = current();
    if (which == SB_TASK_INPUT && call->task) {
      return [call](soam::Message& message) { (*call->task)->populateTaskInput(message); };
    }
    if (which == SB_COMMON_DATA && call->session) {
      return [call](soam::Message& message) { (*call->session)->populateCommonData(message); };
    }
    throw std::logic_error("The running handler has no such message.");
  }

  void setOutput(const std::shared_ptr<soam::Message>& message) {
    const std::shared_ptr<Call> call = current();
    if (!call->task || !message) throw std::logic_error("Only a task can have an output.");
    call->thread->call([&] { (*call->task)->setTaskOutput(*message); });
  }

  void finishHandler(int outcome, const std::string& text, int code) {
    const std::shared_ptr<Call> call = current();
    call->outcome = outcome;
    call->text = text;
    call->code = code;
    setCurrent(nullptr);
    call->thread->finish();
  }

 private:
  struct Call {
    std::shared_ptr<Jobs> thread;
    soam::TaskContextPtr* task;
    soam::SessionContextPtr* session;
    int outcome;
    std::string text;
    int code;
  };

  void handle(sb_event kind, const std::vector<std::string>& texts, soam::TaskContextPtr* task = 0,
              soam::SessionContextPtr* session = 0) {
    std::lock_guard<std::mutex> oneAtATime(handling_);
    const std::shared_ptr<Call> call(new Call{std::make_shared<Jobs>(), task, session, SB_RETURN, "", 0});
    setCurrent(call);
    events_.emit(kind, id_, texts);
    call->thread->serve();
    if (call->outcome == SB_FATAL) throw soam::FatalException(call->text.c_str(), call->code);
    if (call->outcome == SB_FAILURE) throw soam::FailureException(call->text.c_str(), call->code);
  }

  std::shared_ptr<Call> current() {
    std::lock_guard<std::mutex> lock(mutex_);
    if (!current_) throw std::logic_error("No handler is running.");
    return current_;
  }

  void setCurrent(const std::shared_ptr<Call>& call) {
    std::lock_guard<std::mutex> lock(mutex_);
    current_ = call;
  }

  Events& events_;
  const uint64_t id_;
  std::mutex handling_;
  std::mutex mutex_;
  std::shared_ptr<Call> current_;
};

}  // namespace bridge

#endif
