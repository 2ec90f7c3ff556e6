// The service behind the local grid's symping: it holds its slot for as long as the task asks.
#include <chrono>
#include <thread>

#include "soam.h"

namespace {

struct Duration : soam::Message {
  void onSerialize(soam::OutputStreamPtr& stream) throw(soam::SoamException) override {
    stream->write(milliseconds);
  }
  void onDeserialize(soam::InputStreamPtr& stream) throw(soam::SoamException) override {
    stream->read(milliseconds);
  }

  int milliseconds = 0;
};

struct Symping : soam::ServiceContainer {
  void onInvoke(soam::TaskContextPtr& task) override {
    Duration duration;
    task->populateTaskInput(duration);
    std::this_thread::sleep_for(std::chrono::milliseconds(duration.milliseconds));
    task->setTaskOutput(duration);
  }
};

}  // namespace

int main(int argc, char* argv[]) { return Symping().run(argc, argv); }
