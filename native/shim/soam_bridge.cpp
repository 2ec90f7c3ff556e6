// The C entry points. They look ids up, delegate, and let no exception out.
#include "soam_bridge.h"

#include "client.h"
#include "exit_guard.h"
#include "messages.h"
#include "service.h"

using namespace bridge;

struct sb_hub {
  Events events;
  Outputs outputs;
  std::unordered_map<uint64_t, std::shared_ptr<Connection> > connections;
  std::unordered_map<uint64_t, std::shared_ptr<Session> > sessions;
  std::unique_ptr<Service> service;
  // Enters onDeserialize for typed reads of task outputs.
  std::shared_ptr<Jobs> reader;
  std::unique_ptr<Handover> handover;
  Bytes lastRead = Bytes();
  std::string error;
  bool copies = false;
};

namespace {

template <class Action>
int32_t guard(sb_hub* hub, Action action) {
  Failure failure = attempt(action);
  if (!failure.happened) return 0;
  hub->error.swap(failure.text);
  return -1;
}

template <class Read>
int32_t guardRead(sb_hub* hub, Read read) {
  const int32_t status = guard(hub, [&] {
    const Bytes bytes = read();
    if (bytes.size > MaxValueBytes) throw std::runtime_error("The value is over the limit of 1 GiB.");
    hub->lastRead = bytes;
  });
  return status < 0 ? status : static_cast<int32_t>(hub->lastRead.size);
}

template <class T>
std::shared_ptr<T> find(const std::unordered_map<uint64_t, std::shared_ptr<T> >& table, uint64_t id) {
  const auto found = table.find(id);
  if (found == table.end()) throw std::logic_error("This connection or session has been closed.");
  return found->second;
}

std::shared_ptr<soam::Message> messageOf(sb_hub* hub, int type, const void* data, size_t size) {
  return hub->copies ? copyMessage(type, data, size) : borrowMessage(type, data, size);
}

// During a hand-over the thread that holds the stream cannot do anything else.
void refuseWhileReading(sb_hub* hub) {
  if (hub->handover) throw std::logic_error("This cannot be done inside onDeserialize.");
}

Service& serviceOf(sb_hub* hub) {
  refuseWhileReading(hub);
  if (!hub->service) throw std::logic_error("No service is running.");
  return *hub->service;
}

Populate sourceOf(sb_hub* hub, uint64_t source) {
  if (source < SB_FIRST_ID) return serviceOf(hub).source(source);
  const Outputs::Handle handle = hub->outputs.find(source);
  return [handle](soam::Message& message) { (*handle)->populateTaskOutput(&message); };
}

}  // namespace

int32_t sb_abi_version(void) { return SB_ABI_VERSION; }

int32_t sb_has_byte_array_calls(void) {
  return hasByteArrayCalls<soam::OutputStreamPtr, soam::InputStreamPtr>(0);
}

int32_t sb_session_features(void) {
  typedef soam::SessionCreationAttributes Attributes;
  return (hasSlotRatio<soam::ServiceToSlotRatio, Attributes>() ? SB_SLOT_RATIO : 0) |
         (hasGroupFilter<Attributes>() ? SB_GROUP_FILTER : 0);
}

sb_hub* sb_open(int32_t copy) {
  sb_hub* hub = 0;
  attempt([&] { hub = new sb_hub(); });
  if (hub) hub->copies = copy != 0;
  return hub;
}

int32_t sb_wake_descriptor(sb_hub* hub) { return hub->events.wakeDescriptor(); }

int32_t sb_drain(sb_hub* hub, void* buffer, uint32_t capacity) {
  return static_cast<int32_t>(hub->events.drain(static_cast<char*>(buffer), capacity));
}

const char* sb_error(sb_hub* hub) { return hub->error.c_str(); }

void sb_uninitialize(int32_t exit_status) {
  exitGuard::start(exit_status);
  attempt([] { Api::instance().endIfUnused(); });
}

int32_t sb_connect(sb_hub* hub, uint64_t connection, const char* application, const char* user,
                   const char* password) {
  return guard(hub, [&] {
    const auto opened = std::make_shared<Connection>(hub->events);
    exitGuard::startAtExit();
    opened->open(connection, textOf(application), textOf(user), textOf(password));
    hub->connections[connection] = opened;
  });
}

int32_t sb_connection_close(sb_hub* hub, uint64_t connection, uint64_t request) {
  return guard(hub, [&] {
    find(hub->connections, connection)->close(request);
    hub->connections.erase(connection);
  });
}

int32_t sb_session_start(sb_hub* hub, uint64_t connection, uint64_t session, uint64_t request,
                         const char* reopen, const char* name, const char* type, const char* tag,
                         const char* service, int32_t priority, int32_t options, int32_t data_type,
                         const void* data, uint32_t length) {
  return sb_session_start_placed(hub, connection, session, request, reopen, name, type, tag, service, priority,
                                 options, data_type, data, length, 0, "");
}

int32_t sb_session_start_placed(sb_hub* hub, uint64_t connection, uint64_t session, uint64_t request,
                                const char* reopen, const char* name, const char* type, const char* tag,
                                const char* service, int32_t priority, int32_t options, int32_t data_type,
                                const void* data, uint32_t length, int32_t slots_per_task,
                                const char* resource_groups) {
  return guard(hub, [&] {
    const auto started =
        std::make_shared<Session>(hub->events, hub->outputs, session, find(hub->connections, connection));
    started->create(session, request,
                    {textOf(reopen), textOf(name), textOf(type), textOf(tag), textOf(service), priority,
                     options, messageOf(hub, data_type, data, length), slots_per_task, textOf(resource_groups)});
    hub->sessions[session] = started;
  });
}

int32_t sb_session_send(sb_hub* hub, uint64_t session, uint64_t task, const char* tag, int32_t type,
                        const void* data, uint32_t length) {
  return guard(hub, [&] {
    find(hub->sessions, session)->send(task, textOf(tag), messageOf(hub, type, data, length));
  });
}

int32_t sb_session_update(sb_hub* hub, uint64_t session, uint64_t request, int32_t type, const void* data,
                          uint32_t length) {
  return guard(hub, [&] { find(hub->sessions, session)->update(request, messageOf(hub, type, data, length)); });
}

int32_t sb_session_fetch(sb_hub* hub, uint64_t session, uint64_t request, uint32_t count) {
  return guard(hub, [&] { find(hub->sessions, session)->fetch(request, count); });
}

int32_t sb_session_close(sb_hub* hub, uint64_t session, uint64_t request, int32_t detach) {
  return guard(hub, [&] {
    find(hub->sessions, session)->close(request, detach != 0);
    hub->sessions.erase(session);
  });
}

int32_t sb_output_release(sb_hub* hub, uint64_t task) {
  return guard(hub, [&] { hub->outputs.release(task); });
}

int32_t sb_read_bytes(sb_hub* hub, uint64_t source, int32_t type) {
  return guardRead(hub, [&]() -> Bytes {
    if (source < SB_FIRST_ID) return serviceOf(hub).readBytes(source, type);
    return readByteMessage(sourceOf(hub, source), type);
  });
}

int32_t sb_read_begin(sb_hub* hub, uint64_t source) {
  return guard(hub, [&] {
    refuseWhileReading(hub);
    if (source >= SB_FIRST_ID && !hub->reader) hub->reader = Jobs::onNewThread();
    const std::shared_ptr<Jobs> thread = source >= SB_FIRST_ID ? hub->reader : serviceOf(hub).handlerThread();
    hub->handover.reset(new Handover(*thread, sourceOf(hub, source)));
  });
}

int32_t sb_read_value(sb_hub* hub, int32_t type) {
  return guardRead(hub, [&]() -> Bytes {
    if (!hub->handover) throw std::logic_error("A stream can be read only inside onDeserialize.");
    return hub->handover->read(type);
  });
}

int32_t sb_read_end(sb_hub* hub) {
  return guard(hub, [&] {
    const std::unique_ptr<Handover> handover = std::move(hub->handover);
    if (handover) handover->end();
  });
}

int32_t sb_take(sb_hub* hub, void* buffer, uint32_t length) {
  return guard(hub, [&] {
    if (length != hub->lastRead.size) throw std::logic_error("The length differs from what was read.");
    if (length > 0) std::memcpy(buffer, hub->lastRead.data, length);
    hub->lastRead = Bytes();
  });
}

int32_t sb_service_run(sb_hub* hub, uint64_t service) {
  return guard(hub, [&] {
    static std::atomic<bool> started(false);
    if (started.exchange(true)) throw std::logic_error("A process can run only one service, once.");
    hub->service.reset(new Service(hub->events, service));
    hub->service->start();
  });
}

int32_t sb_service_set_output(sb_hub* hub, int32_t type, const void* data, uint32_t length) {
  return guard(hub, [&] { serviceOf(hub).setOutput(type, data, length); });
}

int32_t sb_service_discard(sb_hub* hub, uint64_t source) {
  return guard(hub, [&] { serviceOf(hub).discard(source); });
}

int32_t sb_service_interrupted(sb_hub* hub, int32_t code_and_detail[2]) {
  return hub->service && hub->service->interrupted(code_and_detail[0], code_and_detail[1]);
}

int32_t sb_service_return(sb_hub* hub, int32_t outcome, int32_t control_code, const char* text, int32_t code) {
  return guard(hub, [&] { serviceOf(hub).finishHandler(outcome, control_code, textOf(text), code); });
}
