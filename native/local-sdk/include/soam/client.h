// The client side. Include soam.h, not this file.
namespace soam {

class ConnectionSecurityCallback {
 public:
  virtual ~ConnectionSecurityCallback() {}

 private:
  friend class SoamFactory;
  friend class DefaultSecurityCallback;
  std::string logon_;
};

// Like Developer Edition, the local grid accepts any credentials, unless a test sets SOAM_LOCAL_LOGON.
class DefaultSecurityCallback : public ConnectionSecurityCallback {
 public:
  DefaultSecurityCallback(const char* user, const char* password);
};

class TaskInputHandle : public Counted {
 public:
  enum SubmissionState { SubmitStateUnknown = 1, SubmitPending, SubmitCompleted, SubmitFailed };

  // Null until the grid has acknowledged the task.
  virtual const char* getId() const throw(SoamException) = 0;
  virtual SubmissionState getSubmissionState() const throw(SoamException) = 0;
  virtual SubmissionState waitForSubmissionComplete(long timeoutInSeconds = globalConst(TimeoutInfinite),
                                                    bool throwOnSubmissionFailure = false) const
      throw(SoamException) = 0;
  virtual SoamException* getException() const throw(SoamException) = 0;
};
typedef SoamSmartPtr<TaskInputHandle> TaskInputHandlePtr;

class TaskOutputHandle : public Counted {
 public:
  virtual const char* getId() const throw(SoamException) = 0;
  virtual bool isSuccessful() const throw(SoamException) = 0;
  virtual void populateTaskOutput(Message* message) const throw(SoamException) = 0;
  virtual SoamException* getException() const throw(SoamException) = 0;
};
typedef SoamSmartPtr<TaskOutputHandle> TaskOutputHandlePtr;

class EnumItems : public Counted {
 public:
  virtual bool getNext(TaskOutputHandlePtr& output) throw(SoamException) = 0;
  virtual SoamULong getCount() const throw(SoamException) = 0;
};
typedef SoamSmartPtr<EnumItems> EnumItemsPtr;

class SessionCallback {
 public:
  virtual ~SessionCallback() {}
  virtual void onResponse(TaskOutputHandlePtr& output) throw() = 0;
  virtual void onException(SoamException& exception) throw() = 0;
};

class TaskSubmissionAttributes {
 public:
  TaskSubmissionAttributes();
  void setTaskInput(Message* input) throw(SoamException);
  void setTaskTag(const char* tag) throw(SoamException);

 private:
  friend struct Internals;
  Message* input_;
  std::string tag_;
};

// Not part of the API. Common data is copied as it is set, since its message may go before it is sent.
class MessageCopy : public Counted, public Message {};

// SOAM_LOCAL_ATTESTED_ONLY hides the calls that are likely but unattested, to test an SDK without them.
class SessionUpdateAttributes {
 public:
  SessionUpdateAttributes();
#ifndef SOAM_LOCAL_ATTESTED_ONLY
  void setCommonData(Message* commonData) throw(SoamException);
#endif

 private:
  friend struct Internals;
  Message* commonData_;
  SoamSmartPtr<MessageCopy> copy_;
};

class Session : public Counted {
 public:
  enum Flags {
    SendSync = 1,
    SendOverlapped = 2,
    ReceiveSync = 4,
    ReceiveAsync = 8,
    FetchResultsDirectly = 16,
    AliasSync = SendSync | ReceiveSync,
    AliasPartialAsync = SendSync | ReceiveAsync
  };
  enum CloseFlags { DestroyOnClose = 1, DetachOnClose = 2 };

  virtual const char* getId() const throw(SoamException) = 0;
  virtual TaskInputHandle* sendTaskInput(TaskSubmissionAttributes& attributes) throw(SoamException) = 0;
  virtual TaskInputHandle* sendTaskInput(Message* input) throw(SoamException) = 0;
  // Waits for all countMax results, or for the timeout.
  virtual EnumItems* fetchTaskOutput(SoamULong countMax, SoamLong timeoutInSeconds = globalConst(
                                                             TimeoutInfinite)) throw(SoamException) = 0;
  virtual void update(SessionUpdateAttributes& attributes) throw(SoamException) = 0;
  virtual void close(unsigned long closeFlags = DestroyOnClose) throw(SoamException) = 0;
};
typedef SoamSmartPtr<Session> SessionPtr;

// Not part of the API.
struct SessionWishes {
  SessionWishes() : priority(0), compress(false), flags(Session::AliasSync), callback(0), commonData(0) {}

  std::string id, name, type, tag, service;
  SoamInt32 priority;
  bool compress;
  SoamUInt32 flags;
  SessionCallback* callback;
  Message* commonData;
};

// Not part of the API. It is newer than some programs, so the library reads it only where it has been set.
struct SessionPlacement {
  SessionPlacement() : slotsPerTask(1) {}

  SoamUInt slotsPerTask;
  std::string resourceGroups;
};

// The ratio and the filter are documented for .NET and Java. Their C++ spellings are guesses.
#ifndef SOAM_LOCAL_ATTESTED_ONLY
class ServiceToSlotRatio {
 public:
  // The local grid has only ratios of one service to some slots.
  ServiceToSlotRatio(SoamUInt services, SoamUInt slots) throw(SoamException);

 private:
  friend class SessionCreationAttributes;
  SoamUInt slots_;
};
#endif

class SessionCreationAttributes {
 public:
  void setSessionName(const char* name) throw(SoamException);
  void setSessionName(const std::string& name) throw(SoamException) { setSessionName(name.c_str()); }
  void setSessionType(const char* type) throw(SoamException);
  void setSessionType(const std::string& type) throw(SoamException) { setSessionType(type.c_str()); }
  void setSessionFlags(const SoamUInt32 flags) throw(SoamException);
  void setSessionCallback(SessionCallback* callback) throw(SoamException);
  void setCommonData(Message* commonData) throw(SoamException);
  void setSessionPriority(const SoamInt32 priority) throw(SoamException);
  void setSessionTag(const char* tag) throw(SoamException);
  void setServiceName(const char* name) throw(SoamException);
  // Recorded, but nothing is compressed: the local grid has no network to spare.
  void enableDataCompression(bool enable) throw(SoamException);
#ifndef SOAM_LOCAL_ATTESTED_ONLY
  void setServiceToSlotRatio(const ServiceToSlotRatio& ratio) throw(SoamException);
  // The names have blanks between them.
  void setResourceGroupFilter(const char* groups) throw(SoamException);
#endif

 private:
  friend struct Internals;
  SessionWishes wishes_;
  SoamSmartPtr<MessageCopy> commonData_;
  SessionPlacement placement_;
};

class SessionOpenAttributes {
 public:
  void setSessionId(const char* id) throw(SoamException);
  void setSessionFlags(const SoamUInt32 flags) throw(SoamException);

 private:
  friend struct Internals;
  SessionWishes wishes_;
};

class Connection : public Counted {
 public:
  // The local grid connects before connect returns and never reconnects, so it gives only the last three.
  enum ConnectionState { CONNECTING, RECONNECTING, ESTABLISHED, CLOSED, INVALID };

  virtual const char* getId() const throw(SoamException) = 0;
  virtual Session* createSession(SessionCreationAttributes& attributes) throw(SoamException) = 0;
  virtual Session* openSession(const SessionOpenAttributes& attributes) throw(SoamException) = 0;
  virtual void close() throw(SoamException) = 0;
  virtual ConnectionState getState() const throw(SoamException) = 0;
};
typedef SoamSmartPtr<Connection> ConnectionPtr;

class SoamFactory {
 public:
  static void initialize() throw(SoamException);
  static void uninitialize() throw(SoamException);
  static Connection* connect(const char* applicationName, ConnectionSecurityCallback* security) throw(
      SoamException);
};

}  // namespace soam
