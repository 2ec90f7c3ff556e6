// Messages as bytes. Each value is a one-byte tag, a 32-bit length and that many bytes, so a read of the
// wrong type is always caught.
#ifndef SOAM_LOCAL_STREAMS_H
#define SOAM_LOCAL_STREAMS_H

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <thread>

#include "internals.h"

namespace soam {

enum class Tag : unsigned char {
  Bool, Char, Short, UShort, Int, UInt, Long, ULong, Float, Double, String, Block, Raw, Array
};

inline std::string describe(Tag tag) {
  static const char* const names[] = {
      "a boolean",        "an 8-bit integer",           "a 16-bit integer", "an unsigned 16-bit integer",
      "a 32-bit integer", "an unsigned 32-bit integer", "a 64-bit integer", "an unsigned 64-bit integer",
      "a float",          "a double",                   "a string",         "a data block",
      "raw bytes",        "a byte array"};
  return tag <= Tag::Array ? names[static_cast<int>(tag)] : "an unknown value";
}

class LocalOutputStream : public OutputStream {
 public:
  void write(bool value) throw(SoamException) override { put(Tag::Bool, value); }
  void write(char value) throw(SoamException) override { put(Tag::Char, value); }
  void write(short value) throw(SoamException) override { put(Tag::Short, value); }
  void write(unsigned short value) throw(SoamException) override { put(Tag::UShort, value); }
  void write(int value) throw(SoamException) override { put(Tag::Int, value); }
  void write(unsigned int value) throw(SoamException) override { put(Tag::UInt, value); }
  void write(long value) throw(SoamException) override { put(Tag::Long, value); }
  void write(unsigned long value) throw(SoamException) override { put(Tag::ULong, value); }
  void write(long long value) throw(SoamException) override { put(Tag::Long, value); }
  void write(float value) throw(SoamException) override { put(Tag::Float, value); }
  void write(double value) throw(SoamException) override {
    static const bool narrow = hasQuirk("narrow-doubles");
    put(Tag::Double, narrow ? static_cast<float>(value) : value);
  }
  void write(const char* value) throw(SoamException) override {
    put(Tag::String, value, std::strlen(value));
  }
  void write(const std::string& value) throw(SoamException) override {
    put(Tag::String, value.data(), value.size());
  }
  void write(SoamDataBlockPtr& value) throw(SoamException) override {
    put(Tag::Block, value->buf(), value->size());
  }
  void writeBytes(void* bytes, unsigned long length) throw(SoamException) override {
    put(Tag::Raw, bytes, length);
  }

  class Copy : public MessageCopy {
   public:
    explicit Copy(Message& message) : bytes_(serialize(message)) {}
    void onSerialize(OutputStreamPtr& stream) throw(SoamException) override {
      static_cast<LocalOutputStream*>(stream.operator->())->bytes_ = bytes_;
    }
    void onDeserialize(InputStreamPtr&) throw(SoamException) override {
      throw Internals::error("A copy of common data is only sent.");
    }

   private:
    const std::string bytes_;
  };

  static std::string serialize(Message& message) {
    LocalOutputStream* stream = new LocalOutputStream();
    OutputStreamPtr pointer = stream;
    message.onSerialize(pointer);
    return std::move(stream->bytes_);
  }

 private:
  void writeArray(const char* bytes, SoamUInt length) throw(SoamException) override {
    put(Tag::Array, bytes, length);
  }

  template <class T>
  void put(Tag tag, T value) {
    put(tag, &value, sizeof value);
  }

  void put(Tag tag, const void* bytes, size_t size) {
    if (size > MaxBytes || bytes_.size() + size > MaxBytes) {
      throw Internals::error("The message is larger than the local grid's limit of 2,000,000,000 bytes.");
    }
    const uint32_t length = size;
    bytes_.push_back(static_cast<char>(tag));
    bytes_.append(reinterpret_cast<const char*>(&length), sizeof length);
    if (size > 0) bytes_.append(static_cast<const char*>(bytes), size);
    static const bool sevenBit = hasQuirk("seven-bit-bytes");
    if (sevenBit && size > 0 && tag >= Tag::Block) bytes_.back() &= 0x7f;
  }

  static const size_t MaxBytes = 2000000000;
  std::string bytes_;
};

class LocalInputStream : public InputStream {
 public:
  void read(bool& value) throw(SoamException) override { get(Tag::Bool, value); }
  void read(char& value) throw(SoamException) override { get(Tag::Char, value); }
  void read(short& value) throw(SoamException) override { get(Tag::Short, value); }
  void read(unsigned short& value) throw(SoamException) override { get(Tag::UShort, value); }
  void read(int& value) throw(SoamException) override { get(Tag::Int, value); }
  void read(unsigned int& value) throw(SoamException) override { get(Tag::UInt, value); }
  void read(long& value) throw(SoamException) override { get(Tag::Long, value); }
  void read(unsigned long& value) throw(SoamException) override { get(Tag::ULong, value); }
  void read(long long& value) throw(SoamException) override { get(Tag::Long, value); }
  void read(float& value) throw(SoamException) override { get(Tag::Float, value); }
  void read(double& value) throw(SoamException) override { get(Tag::Double, value); }
  void read(char*& value) throw(SoamException) override {
    SoamUInt length = 0;
    const char* text = next(Tag::String, length);
    value = new char[length + 1]();
    std::copy(text, text + length, value);
  }
  void read(std::string& value) throw(SoamException) override {
    SoamUInt length = 0;
    const char* text = next(Tag::String, length);
    value.assign(text, length);
  }
  void read(SoamDataBlockPtr& value) throw(SoamException) override {
    SoamUInt length = 0;
    const char* bytes = next(Tag::Block, length);
    value = new SoamDataBlock(length);
    std::copy(bytes, bytes + length, value->buf());
  }
  void readBytes(void* bytes, unsigned long length) throw(SoamException) override {
    get(Tag::Raw, bytes, length);
  }

  static void deserialize(const std::string& bytes, Message& message) {
    LocalInputStream* stream = new LocalInputStream(bytes);
    InputStreamPtr pointer = stream;
    struct Expiry {
      LocalInputStream* stream;
      ~Expiry() { stream->bytes_ = 0; }
    } expiry = {stream};
    message.onDeserialize(pointer);
  }

 private:
  explicit LocalInputStream(const std::string& bytes) : bytes_(&bytes), position_(0) {}

  const char* readArray(SoamUInt& length) throw(SoamException) override { return next(Tag::Array, length); }

  template <class T>
  void get(Tag tag, T& value) {
    get(tag, &value, sizeof value);
  }

  void get(Tag tag, void* target, size_t expected) {
    SoamUInt length = 0;
    const char* source = next(tag, length);
    if (length != expected) {
      throw Internals::error("Tried to read " + std::to_string(expected) + " bytes, but " +
                             std::to_string(length) + " were written.");
    }
    std::copy(source, source + length, static_cast<char*>(target));
  }

  const char* next(Tag wanted, SoamUInt& length) {
    if (!bytes_) throw Internals::error("A stream can be read only inside onDeserialize.");
    static const bool threadBound = hasQuirk("thread-bound-streams"), untyped = hasQuirk("untyped-streams");
    if (threadBound && std::this_thread::get_id() != thread_) {
      throw Internals::error("A stream can be read only on the thread of onDeserialize.");
    }
    const size_t headSize = 1 + sizeof length;
    const size_t left = bytes_->size() - position_;
    if (left < headSize) {
      throw Internals::error("Tried to read " + describe(wanted) + " past the end of the message." +
                             (bytes_->empty() ? " It is empty, as when a service sets no output." : ""));
    }
    const char* head = bytes_->data() + position_;
    const Tag found = static_cast<Tag>(head[0]);
    if (found != wanted && !untyped) {
      throw Internals::error("Tried to read " + describe(wanted) + ", but found " + describe(found) + ".");
    }
    std::memcpy(&length, head + 1, sizeof length);
    if (length > left - headSize) throw Internals::error("The message is cut short.");
    position_ += headSize + length;
    return head + headSize;
  }

  const std::string* bytes_;
  size_t position_;
  const std::thread::id thread_ = std::this_thread::get_id();
};

}  // namespace soam

#endif
