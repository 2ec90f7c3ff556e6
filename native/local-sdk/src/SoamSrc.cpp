// As with IBM's SDK, each program compiles this file once and links libsoambase.
#include <algorithm>

#include "soam.h"

extern "C" {
void soambase_uninitialize();
soam::Connection* soambase_connect(const char* applicationName, const char* logon);
soam::MessageCopy* soambase_copy(soam::Message* message);
void soambase_serve(soam::ServiceContainer* container);
void soambase_mark_placed(soam::SessionWishes* wishes);
}

namespace soam {

void SoamFactory::initialize() throw(SoamException) { soambase_initialize(); }

void SoamFactory::uninitialize() throw(SoamException) { soambase_uninitialize(); }

Connection* SoamFactory::connect(const char* applicationName, ConnectionSecurityCallback* security) throw(
    SoamException) {
  return soambase_connect(applicationName, security ? security->logon_.c_str() : "");
}

DefaultSecurityCallback::DefaultSecurityCallback(const char* user, const char* password) {
  logon_ = std::string(user) + ":" + password;
}

void SessionCreationAttributes::setSessionName(const char* name) throw(SoamException) { wishes_.name = name; }

void SessionCreationAttributes::setSessionType(const char* type) throw(SoamException) { wishes_.type = type; }

void SessionCreationAttributes::setSessionTag(const char* tag) throw(SoamException) { wishes_.tag = tag; }

void SessionCreationAttributes::setServiceName(const char* name) throw(SoamException) {
  wishes_.service = name;
}

void SessionCreationAttributes::setSessionPriority(const SoamInt32 priority) throw(SoamException) {
  if (priority < 1 || priority > 10000) throw FatalException("A session's priority is from 1 to 10,000.");
  wishes_.priority = priority;
}

void SessionCreationAttributes::enableDataCompression(bool enable) throw(SoamException) {
  wishes_.compress = enable;
}

void SessionCreationAttributes::setSessionFlags(const SoamUInt32 flags) throw(SoamException) {
  wishes_.flags = flags;
}

void SessionCreationAttributes::setSessionCallback(SessionCallback* callback) throw(SoamException) {
  wishes_.callback = callback;
}

void SessionCreationAttributes::setCommonData(Message* commonData) throw(SoamException) {
  MessageCopy* const copy = soambase_copy(commonData);
  commonData_ = copy;
  wishes_.commonData = copy;
}

#ifndef SOAM_LOCAL_ATTESTED_ONLY
ServiceToSlotRatio::ServiceToSlotRatio(SoamUInt services, SoamUInt slots) throw(SoamException) : slots_(slots) {
  if (services != 1 || slots < 1) throw FatalException("The local grid takes only a ratio of 1 to 1 or more.");
}

void SessionCreationAttributes::setServiceToSlotRatio(const ServiceToSlotRatio& ratio) throw(SoamException) {
  soambase_mark_placed(&wishes_);
  placement_.slotsPerTask = ratio.slots_;
}

void SessionCreationAttributes::setResourceGroupFilter(const char* groups) throw(SoamException) {
  soambase_mark_placed(&wishes_);
  placement_.resourceGroups = groups;
}
#endif

void SessionOpenAttributes::setSessionId(const char* id) throw(SoamException) { wishes_.id = id; }

void SessionOpenAttributes::setSessionFlags(const SoamUInt32 flags) throw(SoamException) {
  wishes_.flags = flags;
}

SessionUpdateAttributes::SessionUpdateAttributes() : commonData_(0) {}

#ifndef SOAM_LOCAL_ATTESTED_ONLY
void SessionUpdateAttributes::setCommonData(Message* commonData) throw(SoamException) {
  MessageCopy* const copy = soambase_copy(commonData);
  copy_ = copy;
  commonData_ = copy;
}
#endif

TaskSubmissionAttributes::TaskSubmissionAttributes() : input_(0) {}

void TaskSubmissionAttributes::setTaskInput(Message* input) throw(SoamException) { input_ = input; }

void TaskSubmissionAttributes::setTaskTag(const char* tag) throw(SoamException) { tag_ = tag; }

DefaultByteArrayMessage::DefaultByteArrayMessage() : borrowed_(0), length_(0) {}

DefaultByteArrayMessage::DefaultByteArrayMessage(const void* bytes, SoamUInt length, SoamBool shouldCopy) {
  setByteArray(bytes, length, shouldCopy);
}

void DefaultByteArrayMessage::setByteArray(const void* bytes, SoamUInt length, SoamBool shouldCopy) {
  const char* source = static_cast<const char*>(bytes);
  owned_ = shouldCopy && length > 0 ? std::string(source, length) : std::string();
  borrowed_ = shouldCopy ? 0 : source;
  length_ = length;
}

void DefaultByteArrayMessage::getByteArray(char*& bytes, SoamUInt& length, SoamBool shouldCopy) const {
  const char* source = borrowed_ ? borrowed_ : owned_.data();
  length = length_;
  bytes = shouldCopy ? new char[length_] : const_cast<char*>(source);
  if (shouldCopy) std::copy(source, source + length_, bytes);
}

void DefaultByteArrayMessage::onSerialize(OutputStreamPtr& stream) throw(SoamException) {
  stream->writeArray(borrowed_ ? borrowed_ : owned_.data(), length_);
}

void DefaultByteArrayMessage::onDeserialize(InputStreamPtr& stream) throw(SoamException) {
  SoamUInt length = 0;
  const char* bytes = stream->readArray(length);
  setByteArray(bytes, length, true);
}

void ServiceContainer::run(void*, size_t) { soambase_serve(this); }

int ServiceContainer::run(int, char*[], void* stack, size_t stackSize) {
  run(stack, stackSize);
  return 0;
}

}  // namespace soam
