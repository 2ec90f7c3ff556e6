// JavaScript's messages as the SDK wants them: objects with onSerialize and onDeserialize.
#ifndef SOAM_BRIDGE_MESSAGES_H
#define SOAM_BRIDGE_MESSAGES_H

#include "jobs.h"
#include "values.h"

namespace bridge {

// Passes a message to the SDK call that fills it, such as populateTaskInput.
typedef std::function<void(soam::Message&)> Populate;

// A message whose onSerialize calls a function.
class Outgoing : public soam::Message {
 public:
  explicit Outgoing(std::function<void(soam::OutputStreamPtr&)> write) : write_(std::move(write)) {}
  void onSerialize(soam::OutputStreamPtr& stream) throw(soam::SoamException) override {
    throwingOnlySoam([&] { write_(stream); });
  }
  void onDeserialize(soam::InputStreamPtr&) throw(soam::SoamException) override {
    throw soam::FailureException("This message can only be written.");
  }

 private:
  const std::function<void(soam::OutputStreamPtr&)> write_;
};

// A message whose onDeserialize calls a function.
class Incoming : public soam::Message {
 public:
  explicit Incoming(std::function<void(soam::InputStreamPtr&)> read) : read_(std::move(read)) {}
  void onSerialize(soam::OutputStreamPtr&) throw(soam::SoamException) override {
    throw soam::FailureException("This message can only be read.");
  }
  void onDeserialize(soam::InputStreamPtr& stream) throw(soam::SoamException) override {
    throwingOnlySoam([&] { read_(stream); });
  }

 private:
  const std::function<void(soam::InputStreamPtr&)> read_;
};

inline void writeFields(soam::OutputStreamPtr& stream, const char* data, size_t size) {
  uint32_t length = 0;
  const size_t headSize = 1 + sizeof length;
  for (size_t at = 0; at < size; at += headSize + length) {
    if (size - at < headSize) throw std::logic_error("The list of fields is cut short.");
    std::memcpy(&length, data + at + 1, sizeof length);
    if (length > size - at - headSize) throw std::logic_error("The list of fields is cut short.");
    writeValue(stream, data[at], data + at + headSize, length);
  }
}

// The message borrows the buffer. Null for SB_ABSENT.
inline std::shared_ptr<soam::Message> borrowMessage(int type, const void* buffer, size_t size) {
  // An empty JavaScript buffer may have no address at all.
  const char* data = size > 0 ? static_cast<const char*>(buffer) : "";
  if (type == SB_ABSENT) return nullptr;
  if (type == SB_DEFAULT_MESSAGE) return std::make_shared<soam::DefaultByteArrayMessage>(data, size);
  return std::make_shared<Outgoing>([=](soam::OutputStreamPtr& stream) {
    if (type == SB_FIELDS) writeFields(stream, data, size);
    else writeValue(stream, type, data, size);
  });
}

inline std::shared_ptr<soam::Message> copyMessage(int type, const void* buffer, size_t size) {
  struct Owner {
    std::string bytes;
    std::shared_ptr<soam::Message> message;
  };
  const auto owner = std::make_shared<Owner>();
  if (size > 0) owner->bytes.assign(static_cast<const char*>(buffer), size);
  owner->message = borrowMessage(type, owner->bytes.data(), size);
  return std::shared_ptr<soam::Message>(owner, owner->message.get());
}

inline Bytes readByteMessage(const Populate& populate, int type) {
  if (type == SB_DEFAULT_MESSAGE) {
    const auto message = std::make_shared<soam::DefaultByteArrayMessage>();
    populate(*message);
    return bytesOf(message);
  }
  Bytes bytes = Bytes();
  Incoming message([&](soam::InputStreamPtr& stream) { bytes = readValue(stream, type); });
  populate(message);
  return bytes;
}

// A stream is valid only inside onDeserialize, and only JavaScript knows what to read from it. So another
// thread enters onDeserialize and waits there while JavaScript's thread reads.
class Handover {
 public:
  Handover(Jobs& thread, Populate populate) : meeting_(std::make_shared<Meeting>()), stream_(0) {
    std::future<soam::InputStreamPtr*> offered = meeting_->offered.get_future();
    const std::shared_ptr<Meeting> meeting = meeting_;
    finished_ = meeting->finished.get_future();
    const std::shared_future<void> released = meeting->released.get_future().share();
    thread.post([meeting, released, populate] {
      bool entered = false;
      const Failure failure = attempt([&] {
        Incoming message([&](soam::InputStreamPtr& stream) {
          entered = true;
          meeting->offered.set_value(&stream);
          released.wait();
        });
        populate(message);
      });
      if (!entered) meeting->offered.set_value(0);
      meeting->finished.set_value(failure);
    });
    stream_ = offered.get();
    if (stream_) return;
    finished_.get().raise();
    throw std::runtime_error("There is no message to read.");
  }

  Bytes read(int type) { return readValue(*stream_, type); }

  void end() {
    meeting_->released.set_value();
    finished_.get().raise();
  }

 private:
  struct Meeting {
    std::promise<soam::InputStreamPtr*> offered;
    std::promise<void> released;
    std::promise<Failure> finished;
  };

  const std::shared_ptr<Meeting> meeting_;
  std::future<Failure> finished_;
  soam::InputStreamPtr* stream_;
};

}  // namespace bridge

#endif
