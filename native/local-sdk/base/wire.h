// The link to the local grid's broker. src/local/wire.ts describes the frames.
#ifndef SOAM_LOCAL_WIRE_H
#define SOAM_LOCAL_WIRE_H

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <string>
#include <vector>

#include "internals.h"

namespace soam {

struct Frame {
  std::vector<std::string> fields;
  std::string payload;

  const std::string& text(size_t index) const {
    static const std::string absent;
    return index < fields.size() ? fields[index] : absent;
  }
  int number(size_t index) const { return std::atoi(text(index).c_str()); }
};

inline SoamException connectionError(const std::string& detail) {
  return Internals::error("Cannot connect to grid or grid simulation component. " + detail,
                          SoamException::CONNECTION_ERROR);
}

class Wire {
 public:
  explicit Wire(const char* home) : socket_(-1), start_(0), end_(0) {
    if (!home) throw connectionError("SOAM_HOME is not set.");
    // Going through a descriptor keeps the address short, however deep the folder is.
    const int folder = open(home, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    sockaddr_un address = sockaddr_un();
    address.sun_family = AF_UNIX;
    std::snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/grid.sock", folder);
    socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const bool connected = connect(socket_, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
    if (folder >= 0) close(folder);
    if (connected) return;
    close(socket_);
    throw connectionError("No local grid is running in " + std::string(home) + ".");
  }
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  ~Wire() { close(socket_); }

  // A broken link shows on the receiving side, so sending reports nothing.
  void send(const std::vector<std::string>& fields, const std::string& payload = std::string()) {
    std::string head(2 * sizeof(uint32_t), '\0');
    for (const std::string& field : fields) head.append(field.c_str()).push_back('\0');
    const uint32_t lengths[] = {static_cast<uint32_t>(head.size() - 2 * sizeof(uint32_t)),
                                static_cast<uint32_t>(payload.size())};
    std::memcpy(&head[0], lengths, sizeof lengths);
    const bool together = payload.size() <= sizeof buffer_;
    if (together) head += payload;
    std::lock_guard<std::mutex> lock(sending_);
    writeAll(head);
    if (!together) writeAll(payload);
  }

  // False once the link has ended. Only one thread may receive.
  bool receive(Frame& frame) {
    uint32_t lengths[2];
    if (!readAll(reinterpret_cast<char*>(lengths), sizeof lengths)) return false;
    std::string head(lengths[0], '\0');
    frame.payload.resize(lengths[1]);
    if (!readAll(&head[0], lengths[0]) || !readAll(&frame.payload[0], lengths[1])) return false;
    frame.fields.clear();
    for (size_t at = 0; at < head.size(); at += frame.fields.back().size() + 1) {
      frame.fields.push_back(head.c_str() + at);
    }
    return true;
  }

  void hangUp() { shutdown(socket_, SHUT_RDWR); }

 private:
  void writeAll(const std::string& bytes) {
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t count = ::send(socket_, bytes.data() + done, bytes.size() - done, MSG_NOSIGNAL);
      if (count < 0 && errno != EINTR) return;
      if (count > 0) done += count;
    }
  }

  bool readAll(char* target, size_t length) {
    while (length > 0) {
      if (start_ == end_) {
        // A thread that slept in read() would also be woken each time that the broker read from this socket.
        pollfd readable = {socket_, POLLIN, 0};
        poll(&readable, 1, -1);
        const ssize_t count = read(socket_, buffer_, sizeof buffer_);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return false;
        start_ = 0;
        end_ = count;
      }
      const size_t taken = std::min(length, end_ - start_);
      std::memcpy(target, buffer_ + start_, taken);
      start_ += taken;
      target += taken;
      length -= taken;
    }
    return true;
  }

  int socket_;
  std::mutex sending_;
  char buffer_[65536];
  size_t start_;
  size_t end_;
};

}  // namespace soam

#endif
