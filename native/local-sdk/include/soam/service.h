// The service side. Include soam.h, not this file.
namespace soam {

class ServiceContext : public Counted {
 public:
  enum InterruptEvent { InterruptNone, InterruptTaskKilled, InterruptTaskSuspended };

  virtual const char* getServiceName() const throw(SoamException) = 0;
  virtual const char* getApplicationName() const throw(SoamException) = 0;
  virtual const char* getConsumerId() const throw(SoamException) = 0;
  virtual const char* getDeployDirectory() const throw(SoamException) = 0;
  virtual const char* getLogDirectory() const throw(SoamException) = 0;
  // It stays set until it is set again.
  virtual void setControlCode(SoamInt code) throw(SoamException) = 0;
  virtual InterruptEvent getLastInterruptEvent(SoamULong& gracePeriod) const throw(SoamException) = 0;
};
typedef SoamSmartPtr<ServiceContext> ServiceContextPtr;

class SessionContext : public Counted {
 public:
  enum SessionUpdateTypes { CommonData = 1 };

  virtual bool isUpdated(const SessionUpdateTypes type) throw(SoamException) = 0;
  virtual void discardCommonData() throw(SoamException) = 0;
  virtual const char* getSessionId() const throw(SoamException) = 0;
  virtual void populateCommonData(Message& message) const throw(SoamException) = 0;
};
typedef SoamSmartPtr<SessionContext> SessionContextPtr;

class TaskContext : public Counted {
 public:
  virtual const char* getSessionId() const throw(SoamException) = 0;
  virtual const char* getTaskId() const throw(SoamException) = 0;
  virtual void populateTaskInput(Message& message) const throw(SoamException) = 0;
  virtual void discardInputMessage() throw(SoamException) = 0;
  virtual void setTaskOutput(Message& message) throw(SoamException) = 0;
  // The older name.
  void setOutputMessage(Message& message) throw(SoamException) { setTaskOutput(message); }
};
typedef SoamSmartPtr<TaskContext> TaskContextPtr;

class ServiceContainer {
 public:
  virtual ~ServiceContainer() {}
  virtual void onCreateService(ServiceContextPtr&) {}
  virtual void onSessionEnter(SessionContextPtr&) {}
  virtual void onSessionUpdate(SessionContextPtr&) {}
  virtual void onInvoke(TaskContextPtr& task) = 0;
  virtual void onSessionLeave() {}
  virtual void onDestroyService() {}
  virtual void onServiceInterrupt(ServiceContextPtr&) {}

  void run(void* stack = 0, size_t stackSize = 0);
  int run(int argc, char* argv[], void* stack = 0, size_t stackSize = 0);
};

}  // namespace soam
