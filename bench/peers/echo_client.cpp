// The C++ peer of sdk-client.ts's `submit`, with overlapped sends and a callback: echo_client COUNT WINDOW.
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <mutex>
#include <vector>

#include "soam.h"

using namespace soam;

enum { Size = 64, WarmUp = 20000 };

[[noreturn]] void fail(const char* why) {
  std::cerr << why << std::endl;
  std::_Exit(1);
}

class Echoes : public SessionCallback {
 public:
  explicit Echoes(unsigned window) : window_(window) {}

  void run(SessionPtr& session, unsigned count) {
    answered_.assign(count, false);
    for (unsigned number = 0; number < count; ++number) {
      waitUntilBelow(window_, 1);
      char bytes[Size] = {};
      std::memcpy(bytes, &number, sizeof number);
      DefaultByteArrayMessage input(bytes, Size);
      const TaskInputHandlePtr handle = session->sendTaskInput(&input);
    }
    waitUntilBelow(1, 0);
  }

  void onResponse(TaskOutputHandlePtr& output) throw() override {
    DefaultByteArrayMessage reply;
    output->populateTaskOutput(&reply);
    char* bytes = 0;
    SoamUInt length = 0;
    reply.getByteArray(bytes, length);
    unsigned number = 0;
    if (length != Size) fail("A task gave the wrong answer.");
    std::memcpy(&number, bytes, sizeof number);
    std::lock_guard<std::mutex> lock(mutex_);
    if (number >= answered_.size() || answered_[number]) fail("A task gave the wrong answer.");
    answered_[number] = true;
    --inFlight_;
    changed_.notify_one();
  }

  void onException(SoamException& error) throw() override { fail(error.what()); }

 private:
  void waitUntilBelow(unsigned limit, unsigned taken) {
    std::unique_lock<std::mutex> lock(mutex_);
    changed_.wait(lock, [&] { return inFlight_ < limit; });
    inFlight_ += taken;
  }

  const unsigned window_;
  std::mutex mutex_;
  std::condition_variable changed_;
  unsigned inFlight_ = 0;
  std::vector<bool> answered_;
};

int main(int argc, char* argv[]) {
  if (argc != 3) fail("Usage: echo_client COUNT WINDOW");
  SoamFactory::initialize();
  DefaultSecurityCallback security("Guest", "Guest");
  ConnectionPtr connection = SoamFactory::connect("Bench", &security);
  Echoes echoes(std::atoi(argv[2]));
  SessionCreationAttributes attributes;
  attributes.setSessionFlags(Session::SendOverlapped | Session::ReceiveAsync);
  attributes.setSessionCallback(&echoes);
  SessionPtr session = connection->createSession(attributes);

  echoes.run(session, WarmUp);
  std::cout << "=> {}" << std::endl;
  std::cin.ignore();
  const auto started = std::chrono::steady_clock::now();
  echoes.run(session, std::atoi(argv[1]));
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - started;
  std::cout << "=> {\"seconds\": " << seconds.count() << "}" << std::endl;
  // It stays, so that its use of the CPU can be read.
  std::cin.ignore();
  std::_Exit(0);
}
