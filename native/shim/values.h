// Writes and reads single values on the SDK's streams.
#ifndef SOAM_BRIDGE_VALUES_H
#define SOAM_BRIDGE_VALUES_H

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>

#include "failure.h"
#include "probes.h"
#include "soam_bridge.h"

namespace bridge {

const size_t MaxValueBytes = size_t(1) << 30;

// Bytes and whatever keeps them alive, so that a value is copied only once, into JavaScript's buffer.
struct Bytes {
  std::shared_ptr<void> owner;
  const char* data;
  size_t size;
};

inline Bytes bytesOf(const std::shared_ptr<std::string>& text) { return {text, text->data(), text->size()}; }

inline Bytes bytesOf(const std::shared_ptr<soam::DefaultByteArrayMessage>& message) {
  char* data = 0;
  soam::SoamUInt size = 0;
  message->getByteArray(data, size);
  return {message, data, size};
}

template <class T>
void writeScalar(soam::OutputStreamPtr& stream, const char* data, size_t size) {
  T value;
  if (size != sizeof value) throw std::logic_error("A value has the wrong size for its type.");
  std::memcpy(&value, data, sizeof value);
  stream->write(value);
}

inline void writeValue(soam::OutputStreamPtr& stream, int type, const char* data, size_t size) {
  switch (type) {
    case SB_DEFAULT_MESSAGE: {
      soam::DefaultByteArrayMessage message(data, size);
      static_cast<soam::Message&>(message).onSerialize(stream);
      return;
    }
    case SB_BYTE_ARRAY: writeByteArray(stream, data, size, 0); return;
    case SB_DATA_BLOCK: {
      soam::SoamDataBlockPtr block = new soam::SoamDataBlock(size);
      if (size > 0) std::memcpy(block->buf(), data, size);
      stream->write(block);
      return;
    }
    case SB_LENGTH_PREFIXED:
      stream->write(static_cast<unsigned long>(size));
      stream->writeBytes(const_cast<char*>(data), static_cast<unsigned long>(size));
      return;
    case SB_STRING: {
      std::string text(data, size);
      stream->write(text);
      return;
    }
    case SB_BOOLEAN: stream->write(size == 1 && data[0] != 0); return;
    case SB_INT8: return writeScalar<char>(stream, data, size);
    case SB_INT16: return writeScalar<short>(stream, data, size);
    case SB_UINT16: return writeScalar<unsigned short>(stream, data, size);
    case SB_INT32: return writeScalar<int>(stream, data, size);
    case SB_UINT32: return writeScalar<unsigned int>(stream, data, size);
    case SB_INT64: return writeScalar<long long>(stream, data, size);
    case SB_UINT64: return writeScalar<unsigned long>(stream, data, size);
    case SB_FLOAT: return writeScalar<float>(stream, data, size);
    case SB_DOUBLE: return writeScalar<double>(stream, data, size);
    default: throw std::logic_error("Unknown type of value.");
  }
}

template <class T>
Bytes readScalar(soam::InputStreamPtr& stream) {
  const std::shared_ptr<T> value = std::make_shared<T>();
  stream->read(*value);
  return {value, reinterpret_cast<const char*>(value.get()), sizeof(T)};
}

inline Bytes readValue(soam::InputStreamPtr& stream, int type) {
  switch (type) {
    case SB_DEFAULT_MESSAGE: {
      const auto message = std::make_shared<soam::DefaultByteArrayMessage>();
      static_cast<soam::Message&>(*message).onDeserialize(stream);
      return bytesOf(message);
    }
    case SB_BYTE_ARRAY: {
      char* data = 0;
      soam::SoamUInt size = 0;
      readByteArray(stream, data, size, 0);
      // Freed like the text from read(char*&), the nearest attested call.
      return {std::shared_ptr<char>(data, std::default_delete<char[]>()), data, size};
    }
    case SB_DATA_BLOCK: {
      const auto block = std::make_shared<soam::SoamDataBlockPtr>();
      stream->read(*block);
      const void* data = (*block)->buf();
      return {block, static_cast<const char*>(data), static_cast<size_t>((*block)->size())};
    }
    case SB_LENGTH_PREFIXED: {
      unsigned long size = 0;
      stream->read(size);
      if (size > MaxValueBytes) throw std::runtime_error("The length prefix is over the limit of 1 GiB.");
      const auto bytes = std::make_shared<std::string>(size, '\0');
      stream->readBytes(&(*bytes)[0], size);
      return bytesOf(bytes);
    }
    case SB_STRING: {
      const auto text = std::make_shared<std::string>();
      stream->read(*text);
      return bytesOf(text);
    }
    case SB_BOOLEAN: return readScalar<bool>(stream);
    case SB_INT8: return readScalar<char>(stream);
    case SB_INT16: return readScalar<short>(stream);
    case SB_UINT16: return readScalar<unsigned short>(stream);
    case SB_INT32: return readScalar<int>(stream);
    case SB_UINT32: return readScalar<unsigned int>(stream);
    case SB_INT64: return readScalar<long long>(stream);
    case SB_UINT64: return readScalar<unsigned long>(stream);
    case SB_FLOAT: return readScalar<float>(stream);
    case SB_DOUBLE: return readScalar<double>(stream);
    default: throw std::logic_error("Unknown type of value.");
  }
}

}  // namespace bridge

#endif
