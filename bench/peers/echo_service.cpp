#include "soam.h"

struct Echo : soam::ServiceContainer {
  void onInvoke(soam::TaskContextPtr& task) override {
    soam::DefaultByteArrayMessage message;
    task->populateTaskInput(message);
    task->setTaskOutput(message);
  }
};

int main(int argc, char* argv[]) { return Echo().run(argc, argv); }
