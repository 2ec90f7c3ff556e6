// The client side. Include soam.h, not this file.
namespace soam {

class ConnectionSecurityCallback {
 public:
  virtual ~ConnectionSecurityCallback() {}
};

// Like Developer Edition, the local grid accepts any credentials.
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

 private:
  friend struct Internals;
  Message* input_;
};

class Session : public Counted {
 public:
  enum Flags {
    SendSync = 1,
    SendOverlapped = 2,
    ReceiveSync = 4,
    ReceiveAsync = 8,
    AliasSync = SendSync | ReceiveSync,
    AliasPartialAsync = SendSync | ReceiveAsync
  };
  enum CloseFlags { DestroyOnClose = 1 };

  virtual const char* getId() const throw(SoamException) = 0;
  virtual TaskInputHandle* sendTaskInput(TaskSubmissionAttributes& attributes) throw(SoamException) = 0;
  virtual void close(unsigned long closeFlags = DestroyOnClose) throw(SoamException) = 0;
};
typedef SoamSmartPtr<Session> SessionPtr;

class SessionCreationAttributes {
 public:
  SessionCreationAttributes();
  void setSessionName(const char* name) throw(SoamException);
  void setSessionType(const char* type) throw(SoamException);
  void setSessionFlags(const SoamUInt32 flags) throw(SoamException);
  void setSessionCallback(SessionCallback* callback) throw(SoamException);
  void setCommonData(Message* commonData) throw(SoamException);

 private:
  friend struct Internals;
  std::string name_;
  std::string type_;
  SoamUInt32 flags_;
  SessionCallback* callback_;
  Message* commonData_;
};

class Connection : public Counted {
 public:
  virtual const char* getId() const throw(SoamException) = 0;
  virtual Session* createSession(SessionCreationAttributes& attributes) throw(SoamException) = 0;
  virtual void close() throw(SoamException) = 0;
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
