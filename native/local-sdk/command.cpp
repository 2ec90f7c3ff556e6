// What the local grid's soamview, soamreg and the rest run: NODE command-main.js HOME NAME ARGUMENT...
// A deploy runs a dozen of them, and Node takes far longer to start than the broker takes to answer. So this
// prints the answer itself, and runs its arguments only for a command that needs more, such as a prompt.
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

const int HOME = 3;
const int NAME = 4;

// Null if no grid is running there.
FILE* dial(const char* home) {
  sockaddr_un address = {AF_UNIX, ""};
  std::sprintf(address.sun_path, "/proc/self/fd/%d/grid.sock", open(home, O_RDONLY | O_CLOEXEC));
  const int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  return connect(link, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 ? fdopen(link, "r") : nullptr;
}

// src/local/wire.ts describes the frames.
bool ask(FILE* link, char** words) {
  uint32_t lengths[2] = {0, 0};
  std::string frame(sizeof lengths, '\0');
  const auto add = [&frame](const char* field) { frame.append(field ? field : "").push_back('\0'); };
  add("run");
  add(getcwd(nullptr, 0));
  add(std::getenv("SOAM_BRIDGE_REQUEST"));
  while (*words) add(*words++);
  lengths[0] = frame.size() - sizeof lengths;
  std::memcpy(&frame[0], lengths, sizeof lengths);
  return send(fileno(link), frame.data(), frame.size(), MSG_NOSIGNAL) == static_cast<ssize_t>(frame.size());
}

// Returns only if the broker hangs up instead.
void printAnswerAndExit(FILE* link) {
  uint32_t lengths[2];
  if (std::fread(lengths, sizeof lengths, 1, link) != 1) return;
  std::string frame(lengths[0] + lengths[1], '\0');
  if (std::fread(&frame[0], frame.size(), 1, link) != 1) return;
  const int status = std::atoi(&frame[sizeof "printed"]);
  std::fwrite(&frame[lengths[0]], 1, lengths[1], status == 0 ? stdout : stderr);
  std::fflush(nullptr);
  _exit(status);
}

}  // namespace

int main(int argc, char* argv[]) {
  if (argc <= NAME) return 2;
  const std::string first = argc > NAME + 1 ? argv[NAME + 1] : "";
  // Usage, and `egosh ego start`, are not the broker's work.
  FILE* link = first == "-h" || first == "ego" ? nullptr : dial(argv[HOME]);
  if (link && ask(link, argv + NAME)) printAnswerAndExit(link);
  execv(argv[1], argv + 1);
  std::perror(argv[1]);
  return 127;
}
