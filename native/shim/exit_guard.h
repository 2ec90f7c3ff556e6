// A client of IBM's library is reported to abort as it exits, when all of its work is done. The guard turns
// that into the exit that was meant. It skips no clean-up unless the abort comes.
#ifndef SOAM_BRIDGE_EXIT_GUARD_H
#define SOAM_BRIDGE_EXIT_GUARD_H

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include <atomic>

namespace bridge {
namespace exitGuard {

inline std::atomic<int>& status() {
  static std::atomic<int> value(0);
  return value;
}

inline void start(int exitStatus) {
  const char* keep = getenv("SOAM_BRIDGE_KEEP_ABORT");
  if (keep && *keep) return;
  status() = exitStatus;
  signal(SIGABRT, [](int) { _exit(status()); });
}

// For an exit that JavaScript does not announce, as when only a worker thread has loaded the shim. Handlers
// run newest first, so this one precedes the destructors of the SDK, which is loaded by now.
inline void startAtExit() {
  static const int once = on_exit([](int exitStatus, void*) { start(exitStatus); }, 0);
  (void)once;
}

}  // namespace exitGuard
}  // namespace bridge

#endif
