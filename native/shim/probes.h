// Calls that no public source shows in C++. Pass 0 as the last argument: the first overload of each is
// chosen only if this SDK has the call in this shape, and the second says that it does not.
#ifndef SOAM_BRIDGE_PROBES_H
#define SOAM_BRIDGE_PROBES_H

#include <stdexcept>
#include <utility>

#include "soam.h"

namespace bridge {

const char* const NoByteArrayCalls =
    "This SDK lacks writeByteArray and readByteArray. Choose another byte encoding.";

template <class Stream>
auto writeByteArray(Stream& stream, const char* data, soam::SoamUInt size, int)
    -> decltype(stream->writeByteArray(data, size), void()) {
  stream->writeByteArray(data, size);
}

template <class Stream>
void writeByteArray(Stream&, const char*, soam::SoamUInt, long) {
  throw std::runtime_error(NoByteArrayCalls);
}

template <class Stream>
auto readByteArray(Stream& stream, char*& data, soam::SoamUInt& size, int)
    -> decltype(stream->readByteArray(data, size), void()) {
  stream->readByteArray(data, size);
}

template <class Stream>
void readByteArray(Stream&, char*&, soam::SoamUInt&, long) {
  throw std::runtime_error(NoByteArrayCalls);
}

template <class Output, class Input>
auto hasByteArrayCalls(int)
    -> decltype(std::declval<Output&>()->writeByteArray(std::declval<const char*&>(), soam::SoamUInt()),
                std::declval<Input&>()->readByteArray(std::declval<char*&>(), std::declval<soam::SoamUInt&>()),
                bool()) {
  return true;
}

template <class Output, class Input>
bool hasByteArrayCalls(long) {
  return false;
}

template <class Attributes>
auto setUpdatedData(Attributes& attributes, soam::Message* data, int)
    -> decltype(attributes.setCommonData(data), void()) {
  attributes.setCommonData(data);
}

template <class Attributes>
void setUpdatedData(Attributes&, soam::Message*, long) {
  throw std::runtime_error(
      "This SDK lacks SessionUpdateAttributes::setCommonData. Create a new session with the new data.");
}

}  // namespace bridge

#endif
