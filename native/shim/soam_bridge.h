/* The C ABI over Symphony's C++ API. src/soam/binding.ts and abi.ts mirror it.
 *
 * All calls on one hub come from one thread, and none waits for the grid. A call that returns a number
 * gives -1 on failure, with the reason in sb_error. Work that must wait ends in an event that carries
 * the id that the caller chose. Ids are unique within a hub; a stale one is an error, never a crash.
 */
#ifndef SOAM_BRIDGE_H
#define SOAM_BRIDGE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SB_ABI_VERSION = 1 };

/* An event is: u32 kind, i32 code, i32 detail, u32 number of texts, f64 id, then each text as a u32
 * length and its bytes. A failure's texts are the task's id if there is one, the SDK's text and type, then
 * the text and type of the embedded exception. Its code is the SDK's, and its detail the embedded one's. */
enum sb_event {
  SB_COMPLETED = 1,   /* a request succeeded; for a new session: its id, and code 1 if its sends overlap */
  SB_FAILED,          /* a request or a send failed */
  SB_TASK_SENT,       /* task id; the input is no longer borrowed */
  SB_TASK_DONE,       /* task id; the output waits under the event's id until sb_output_release */
  SB_TASK_FAILED,
  SB_TASK_FOUND,      /* to a session: the id, as text, of the next event, about a task that another sent */
  SB_SESSION_FAILED,
  SB_CREATE_SERVICE,  /* service, application, consumer, deploy directory, log directory */
  SB_SESSION_ENTER,   /* session id */
  SB_SESSION_UPDATE,
  SB_INVOKE,          /* session id, task id */
  SB_SESSION_LEAVE,
  SB_DESTROY_SERVICE,
  SB_INTERRUPT        /* code 1 if the task will run again, detail the grace period; needs no return */
};

enum sb_session_option { SB_OVERLAP = 1, SB_COMPRESS = 2, SB_COLLECT_LATER = 4 };

enum sb_session_feature { SB_SLOT_RATIO = 1, SB_GROUP_FILTER = 2 };

/* The first four are the ways in which C++ might spell a byte array. */
enum sb_type {
  SB_DEFAULT_MESSAGE = 0,
  SB_BYTE_ARRAY,
  SB_DATA_BLOCK,
  SB_LENGTH_PREFIXED,
  SB_STRING,
  SB_BOOLEAN,
  SB_INT8,
  SB_INT16,
  SB_UINT16,
  SB_INT32,
  SB_UINT32,
  SB_INT64,
  SB_UINT64,
  SB_FLOAT,
  SB_DOUBLE,
  SB_FIELDS, /* a whole message: values in turn, each a u8 type, a u32 length and its bytes */
  SB_ABSENT
};

/* Any other source is the id of a task whose output waits. */
enum sb_source { SB_TASK_INPUT = 1, SB_COMMON_DATA, SB_FIRST_ID };

enum sb_outcome { SB_RETURN = 0, SB_FAILURE, SB_FATAL };

typedef struct sb_hub sb_hub;

int32_t sb_abi_version(void);
/* 1 if the SDK has the calls that SB_BYTE_ARRAY needs. Not every shim of this ABI has this function. */
int32_t sb_has_byte_array_calls(void);
/* The sum of the sb_session_features that the SDK has. Not every shim of this ABI has this function. */
int32_t sb_session_features(void);

/* A hub lives until the process ends. Null on failure. With `copy`, it copies what it would borrow. */
sb_hub* sb_open(int32_t copy);
/* A pipe that becomes readable when events wait. The caller owns it. */
int32_t sb_wake_descriptor(sb_hub* hub);
/* Moves whole events into the buffer, of at least 256 KiB, and returns their size. Call until it gives 0. */
int32_t sb_drain(sb_hub* hub, void* buffer, uint32_t capacity);
const char* sb_error(sb_hub* hub);
/* Ends the client API for the whole process if no connection is open. Waits two seconds at most.
 * Call it last of all: from then on an abort makes the process exit with the given status. */
void sb_uninitialize(int32_t exit_status);

int32_t sb_connect(sb_hub* hub, uint64_t connection, const char* application, const char* user,
                   const char* password);
int32_t sb_connection_close(sb_hub* hub, uint64_t connection, uint64_t request);
/* Opens the session `reopen`, or if that is empty creates one. An empty text or a priority of 0 leaves the
 * default. Here and in sb_session_update, the common data is borrowed until the request ends. */
int32_t sb_session_start(sb_hub* hub, uint64_t connection, uint64_t session, uint64_t request,
                         const char* reopen, const char* name, const char* type, const char* tag,
                         const char* service, int32_t priority, int32_t options, int32_t data_type,
                         const void* data, uint32_t length);
/* The same with a ratio of one service to `slots_per_task` slots, unless that is 0, and a filter of
 * `resource_groups`, which has blanks between the names. A shim has it if it has sb_session_features. */
int32_t sb_session_start_placed(sb_hub* hub, uint64_t connection, uint64_t session, uint64_t request,
                                const char* reopen, const char* name, const char* type, const char* tag,
                                const char* service, int32_t priority, int32_t options, int32_t data_type,
                                const void* data, uint32_t length, int32_t slots_per_task,
                                const char* resource_groups);
/* The input is borrowed until the task's first event, or until the session has closed. */
int32_t sb_session_send(sb_hub* hub, uint64_t session, uint64_t task, const char* tag, int32_t type,
                        const void* data, uint32_t length);
int32_t sb_session_update(sb_hub* hub, uint64_t session, uint64_t request, int32_t type, const void* data,
                          uint32_t length);
/* A reopened session gets results only this way. It ends, with their number as its code, once `count` have
 * come or a second has passed. */
int32_t sb_session_fetch(sb_hub* hub, uint64_t session, uint64_t request, uint32_t count);
int32_t sb_session_close(sb_hub* hub, uint64_t session, uint64_t request, int32_t detach);
int32_t sb_output_release(sb_hub* hub, uint64_t task);

/* Reads a message that is one byte array, and returns the length to give to sb_take. */
int32_t sb_read_bytes(sb_hub* hub, uint64_t source, int32_t type);
/* Holds a thread inside onDeserialize until sb_read_end, so that sb_read_value can use its stream. */
int32_t sb_read_begin(sb_hub* hub, uint64_t source);
int32_t sb_read_value(sb_hub* hub, int32_t type);
int32_t sb_read_end(sb_hub* hub);
/* Copies out, and forgets, what was last read. */
int32_t sb_take(sb_hub* hub, void* buffer, uint32_t length);

/* Each handler becomes an event and waits for sb_service_return. SB_COMPLETED or SB_FAILED ends it all. */
int32_t sb_service_run(sb_hub* hub, uint64_t service);
int32_t sb_service_set_output(sb_hub* hub, int32_t type, const void* data, uint32_t length);
int32_t sb_service_discard(sb_hub* hub, uint64_t source);
/* 1 once the running task has been interrupted, even if the event has not been drained. It then
 * stores that event's code and detail. */
int32_t sb_service_interrupted(sb_hub* hub, int32_t code_and_detail[2]);
int32_t sb_service_return(sb_hub* hub, int32_t outcome, int32_t control_code, const char* text, int32_t code);

#ifdef __cplusplus
}
#endif

#endif
