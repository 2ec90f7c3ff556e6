// Preloaded into Scaler's servers, which have no logon, so that accept() gives them only their own account's
// connections. It decides before a server has read a byte, which no watcher outside the process can do.
// Each verdict is a line on stderr, for src/up/account-filter.ts.
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace {

const long long UNKNOWN = -1;
// The table is not a snapshot, so a row can be missed while others come and go.
const int MAX_READS = 5;

// The uid in the row of an established socket from `peer` to `local`. A closed socket's row names no true owner.
long long ownerIn(const char* table, const char* prefix, const sockaddr_in& peer, const sockaddr_in& local) {
  char wanted[128], row[512];
  const int length = snprintf(wanted, sizeof wanted, ": %s%08X:%04X %s%08X:%04X 01 ", prefix, peer.sin_addr.s_addr,
                              ntohs(peer.sin_port), prefix, local.sin_addr.s_addr, ntohs(local.sin_port));
  FILE* file = fopen(table, "re");
  if (!file) return UNKNOWN;
  long long owner = UNKNOWN;
  while (owner == UNKNOWN && fgets(row, sizeof row, file)) {
    const char* found = strstr(row, wanted);
    // The queues, the timer and the retransmits come first.
    if (found) sscanf(found + length, "%*s %*s %*s %lld", &owner);
  }
  fclose(file);
  return owner;
}

long long ownerOfPeer(int connection, const sockaddr_in& local) {
  // An IPv6 socket can connect to an IPv4 address too, and is then in the other table.
  char mapped[32];
  snprintf(mapped, sizeof mapped, "%016X%08X", 0, htonl(0xFFFF));
  sockaddr_in peer;
  socklen_t size = sizeof peer;
  const auto isConnected = [&] { return getpeername(connection, reinterpret_cast<sockaddr*>(&peer), &size) == 0; };
  long long owner = UNKNOWN;
  for (int reads = 0; owner == UNKNOWN && reads < MAX_READS && isConnected(); reads++) {
    owner = ownerIn("/proc/self/net/tcp", "", peer, local);
    if (owner == UNKNOWN) owner = ownerIn("/proc/self/net/tcp6", mapped, peer, local);
  }
  // After a reset, the row could be that of a new socket with the same port.
  return isConnected() ? owner : UNKNOWN;
}

bool admits(int connection) {
  sockaddr_in local;
  socklen_t size = sizeof local;
  if (getsockname(connection, reinterpret_cast<sockaddr*>(&local), &size) != 0) return false;
  // The servers listen on 127.0.0.1, and whatever else Python accepts is private to it.
  if (local.sin_family != AF_INET) return local.sin_family == AF_UNIX;
  const long long owner = ownerOfPeer(connection, local);
  const bool isOwn = owner == geteuid();
  dprintf(STDERR_FILENO, "account-filter %s %d %lld\n", isOwn ? "admitted" : "refused", ntohs(local.sin_port), owner);
  return isOwn;
}

}  // namespace

extern "C" int accept4(int listener, sockaddr* address, socklen_t* size, int flags) {
  for (;;) {
    const int connection = syscall(SYS_accept4, listener, address, size, flags);
    if (connection < 0 || admits(connection)) return connection;
    close(connection);
  }
}

extern "C" int accept(int listener, sockaddr* address, socklen_t* size) {
  return accept4(listener, address, size, 0);
}
