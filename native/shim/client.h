// Connections and sessions. Each owns the thread that makes its blocking SDK calls.
#ifndef SOAM_BRIDGE_CLIENT_H
#define SOAM_BRIDGE_CLIENT_H

#include <atomic>
#include <chrono>
#include <vector>

#include "jobs.h"
#include "probes.h"
#include "submissions.h"

namespace bridge {

// The client API is process-wide, and cannot be initialized again once it has been ended.
class Api {
 public:
  // Never destroyed: a detached thread may still use it while the process exits.
  static Api& instance() {
    static Api* const api = new Api();
    return *api;
  }

  void acquire() {
    ++users_;
    std::lock_guard<std::mutex> lock(mutex_);
    if (!initialized_) soam::SoamFactory::initialize();
    initialized_ = true;
  }

  void release() { --users_; }

  void endIfUnused() {
    if (users_ > 0 || !initialized_) return;
    const auto done = std::make_shared<std::promise<void> >();
    std::future<void> ended = done->get_future();
    std::thread([done] {
      attempt([] { soam::SoamFactory::uninitialize(); });
      done->set_value();
    }).detach();
    ended.wait_for(std::chrono::seconds(2));
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> initialized_{false};
  std::atomic<int> users_{0};
};

// Passes a session's callbacks on. It outlives the session, since callbacks might still come after a close.
class Relay : public soam::SessionCallback {
 public:
  Relay(Events& events, uint64_t session, const std::shared_ptr<Submissions>& submissions)
      : events_(events), session_(session), submissions_(submissions) {}

  void onResponse(soam::TaskOutputHandlePtr& output) throw() override {
    const Failure failure = attempt([&] {
      if (const auto submissions = submissions_.lock()) submissions->onResponse(output);
    });
    // Some task would now wait for ever, and there is no telling which.
    if (failure.happened) attempt([&] { events_.fail(SB_SESSION_FAILED, session_, failure); });
  }

  void onException(soam::SoamException& error) throw() override {
    attempt([&] { events_.fail(SB_SESSION_FAILED, session_, Failure(error)); });
  }

 private:
  Events& events_;
  const uint64_t session_;
  const std::weak_ptr<Submissions> submissions_;
};

struct SessionSettings {
  std::string reopen, name, type, tag, service;
  int priority;
  int options;
  std::shared_ptr<soam::Message> commonData;
  int slotsPerTask;
  std::string resourceGroups;
};

// One connection to an application, and the thread that opens it and creates its sessions.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  explicit Connection(Events& events) : events_(events), thread_(Jobs::onNewThread()) {}
  ~Connection() { thread_->finish(); }

  // Whether or not this succeeds, close() must follow.
  void open(uint64_t request, const std::string& application, const std::string& user,
            const std::string& password) {
    const auto self = shared_from_this();
    post([self, request, application, user, password] {
      self->events_.finish(request, attempt([&] {
        Api::instance().acquire();
        self->security_.reset(new soam::DefaultSecurityCallback(user.c_str(), password.c_str()));
        self->connection_ = soam::SoamFactory::connect(application.c_str(), self->security_.get());
      }));
    });
  }

  void close(uint64_t request) {
    const auto self = shared_from_this();
    post([self, request] {
      const Failure failure = attempt([&] {
        if (!self->connection_.isNull()) self->connection_->close();
      });
      self->connection_ = SOAM_NULL_PTR;
      self->security_.reset();
      Api::instance().release();
      self->events_.finish(request, failure);
    });
  }

  void post(std::function<void()> job) { thread_->post(std::move(job)); }

  // Only inside post().
  soam::Session* startSession(const SessionSettings& settings, const std::shared_ptr<Relay>& relay) {
    if (connection_.isNull()) throw std::logic_error("The connection is not open.");
    relays_.push_back(relay);
    soam::SoamUInt32 flags = soam::Session::SendSync;
    if (settings.options & SB_OVERLAP) flags = soam::Session::SendOverlapped;
    if (!settings.reopen.empty()) {
      soam::SessionOpenAttributes attributes;
      attributes.setSessionId(settings.reopen.c_str());
      attributes.setSessionFlags(flags | soam::Session::ReceiveSync | soam::Session::FetchResultsDirectly);
      return connection_->openSession(attributes);
    }

    soam::SessionCreationAttributes attributes;
    attributes.setSessionName(settings.name.c_str());
    attributes.setSessionType(settings.type.c_str());
    if (!settings.tag.empty()) attributes.setSessionTag(settings.tag.c_str());
    if (!settings.service.empty()) attributes.setServiceName(settings.service.c_str());
    if (settings.priority != 0) attributes.setSessionPriority(settings.priority);
    if (settings.slotsPerTask != 0) {
      setSlotRatio<soam::ServiceToSlotRatio>(attributes, settings.slotsPerTask, Spelling<0>());
    }
    if (!settings.resourceGroups.empty()) setGroupFilter(attributes, settings.resourceGroups, Spelling<0>());
    if (settings.options & SB_COMPRESS) attributes.enableDataCompression(true);
    if (settings.commonData) attributes.setCommonData(settings.commonData.get());
    if (settings.options & SB_COLLECT_LATER) {
      // Nothing ever fetches, so the results stay on the grid.
      attributes.setSessionFlags(flags | soam::Session::ReceiveSync | soam::Session::FetchResultsDirectly);
    } else {
      attributes.setSessionFlags(flags | soam::Session::ReceiveAsync);
      attributes.setSessionCallback(relay.get());
    }
    return connection_->createSession(attributes);
  }

 private:
  Events& events_;
  const std::shared_ptr<Jobs> thread_;
  // Declared before the connection, which they must outlive. A relay is a few words for each session.
  std::unique_ptr<soam::DefaultSecurityCallback> security_;
  std::vector<std::shared_ptr<Relay> > relays_;
  soam::ConnectionPtr connection_;
};

// One session, and the threads that send its tasks, watch the sends and fetch its results.
class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(Events& events, Outputs& outputs, uint64_t id, const std::shared_ptr<Connection>& connection)
      : events_(events),
        connection_(connection),
        submissions_(new Submissions(events, outputs, id)),
        thread_(Jobs::onNewThread()) {}
  ~Session() {
    thread_->finish();
    if (fetcher_) fetcher_->finish();
  }

  // Whether or not this succeeds, close() must follow.
  void create(uint64_t id, uint64_t request, const SessionSettings& settings) {
    const auto self = shared_from_this();
    const auto created = std::make_shared<std::promise<void> >();
    const std::shared_future<void> ready = created->get_future().share();
    // Sends and close() queue up behind this.
    thread_->post([ready] { ready.wait(); });
    connection_->post([self, id, request, settings, created] {
      std::string name;
      const Failure failure = attempt([&] { name = self->start(id, settings); });
      if (failure.happened) self->events_.fail(SB_FAILED, request, failure);
      else self->events_.emit(SB_COMPLETED, request, {name}, self->overlapped_);
      created->set_value();
    });
  }

  void send(uint64_t task, const std::string& tag, const std::shared_ptr<soam::Message>& message) {
    const auto self = shared_from_this();
    thread_->post([self, task, tag, message] {
      if (!self->submissions_->reserve()) return;
      soam::TaskInputHandlePtr handle;
      const Failure failure = attempt([&] {
        soam::TaskSubmissionAttributes attributes;
        attributes.setTaskInput(message.get());
        if (!tag.empty()) attributes.setTaskTag(tag.c_str());
        handle = self->open()->sendTaskInput(attributes);
      });
      if (!failure.happened) return self->submissions_->add(task, message, handle, !self->overlapped_);
      self->submissions_->abandon();
      self->events_.fail(SB_FAILED, task, failure);
    });
  }

  void update(uint64_t request, const std::shared_ptr<soam::Message>& commonData) {
    const auto self = shared_from_this();
    thread_->post([self, request, commonData] {
      self->events_.finish(request, attempt([&] {
        soam::SessionUpdateAttributes attributes;
        setUpdatedData(attributes, commonData.get(), 0);
        self->open()->update(attributes);
      }));
    });
  }

  // Only once the session has been opened.
  void fetch(uint64_t request, soam::SoamULong count) {
    if (!fetcher_) fetcher_ = Jobs::onNewThread();
    const auto self = shared_from_this();
    fetcher_->post([self, request, count] {
      int fetched = 0;
      const Failure failure = attempt([&] {
        // Nothing can interrupt a fetch, and close() must wait for it, so it is kept short.
        soam::EnumItemsPtr items = self->open()->fetchTaskOutput(count, 1);
        for (soam::TaskOutputHandlePtr output; items->getNext(output); ++fetched) {
          self->submissions_->onResponse(output);
        }
      });
      if (failure.happened) self->events_.fail(SB_FAILED, request, failure);
      else self->events_.emit(SB_COMPLETED, request, {}, fetched);
    });
  }

  // Tasks that are still queued here are dropped.
  void close(uint64_t request, bool detach) {
    submissions_->stop();
    const auto self = shared_from_this();
    thread_->post([self, request, detach] {
      if (self->watcher_.joinable()) self->watcher_.join();
      if (self->fetcher_) self->fetcher_->call([] {});
      const Failure failure = attempt([&] {
        if (self->session_.isNull()) return;
        if (detach) self->session_->close(soam::Session::DetachOnClose);
        else self->session_->close(soam::Session::DestroyOnClose);
      });
      self->submissions_->clear();
      self->session_ = SOAM_NULL_PTR;
      self->events_.finish(request, failure);
    });
  }

 private:
  soam::SessionPtr& open() {
    if (session_.isNull()) throw std::logic_error("The session is not open.");
    return session_;
  }

  std::string start(uint64_t id, SessionSettings settings) {
    const auto relay = std::make_shared<Relay>(events_, id, submissions_);
    const auto create = [&] { session_ = connection_->startSession(settings, relay); };
    // Overlapped sends are tried first. If that fails for any other reason, the second try reports it.
    overlapped_ = (settings.options & SB_OVERLAP) && !attempt(create).happened;
    if (overlapped_) {
      const std::shared_ptr<Submissions> submissions = submissions_;
      watcher_ = std::thread([submissions] { attempt([&] { submissions->watch(); }); });
    } else {
      settings.options &= ~SB_OVERLAP;
      create();
    }
    return textOf(session_->getId());
  }

  Events& events_;
  const std::shared_ptr<Connection> connection_;
  const std::shared_ptr<Submissions> submissions_;
  const std::shared_ptr<Jobs> thread_;
  std::shared_ptr<Jobs> fetcher_;
  soam::SessionPtr session_;
  bool overlapped_ = false;
  std::thread watcher_;
};

}  // namespace bridge

#endif
