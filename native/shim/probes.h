// Calls that no public source shows in C++. Pass 0 as the last argument: the first overload of each is
// chosen only if this SDK has the call in this shape, and the second says that it does not.
#ifndef SOAM_BRIDGE_PROBES_H
#define SOAM_BRIDGE_PROBES_H

#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "soam.h"

// A probe cannot name a class that does not exist. soam::ServiceToSlotRatio finds this one only if the SDK has none.
namespace bridge_stand_ins {
struct ServiceToSlotRatio {};
}
namespace soam {
using namespace bridge_stand_ins;
}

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

// The calls below have several likely spellings. Pass Spelling<0>(): the first that this SDK has is chosen.
template <int Rank>
struct Spelling : Spelling<Rank + 1> {};
template <>
struct Spelling<3> {};

// What is returned if the SDK has none of them.
struct Lacking {};

template <class Result>
bool isPresent() {
  return !std::is_same<Result, Lacking>::value;
}

// By value or by reference.
template <class Ratio, class Attributes>
auto setSlotRatio(Attributes& attributes, int slots, Spelling<0>)
    -> decltype(Ratio(1, slots), attributes.setServiceToSlotRatio(std::declval<Ratio&>()), void()) {
  Ratio ratio(1, slots);
  attributes.setServiceToSlotRatio(ratio);
}

// By pointer, plain or smart. Who owns a plain one is not known, and not freeing it is the choice that cannot crash.
template <class Ratio, class Attributes>
auto setSlotRatio(Attributes& attributes, int slots, Spelling<1>)
    -> decltype(attributes.setServiceToSlotRatio(new Ratio(1, slots)), void()) {
  attributes.setServiceToSlotRatio(new Ratio(1, slots));
}

template <class Ratio, class Attributes>
auto setSlotRatio(Attributes& attributes, int slots, Spelling<2>)
    -> decltype(attributes.setServiceToSlotRatio(1, slots), void()) {
  attributes.setServiceToSlotRatio(1, slots);
}

template <class Ratio, class Attributes>
Lacking setSlotRatio(Attributes&, int, Spelling<3>) {
  throw std::runtime_error("This SDK lacks SessionCreationAttributes::setServiceToSlotRatio.");
}

template <class Attributes>
auto setGroupFilter(Attributes& attributes, const std::string& groups, Spelling<0>)
    -> decltype(attributes.setResourceGroupFilter(groups.c_str()), void()) {
  attributes.setResourceGroupFilter(groups.c_str());
}

template <class Attributes>
auto setGroupFilter(Attributes& attributes, std::string groups, Spelling<1>)
    -> decltype(attributes.setResourceGroupFilter(groups), void()) {
  attributes.setResourceGroupFilter(groups);
}

template <class Attributes>
Lacking setGroupFilter(Attributes&, const std::string&, Spelling<3>) {
  throw std::runtime_error("This SDK lacks SessionCreationAttributes::setResourceGroupFilter.");
}

template <class Ratio, class Attributes>
bool hasSlotRatio() {
  return isPresent<decltype(setSlotRatio<Ratio>(std::declval<Attributes&>(), 1, Spelling<0>()))>();
}

template <class Attributes>
bool hasGroupFilter() {
  return isPresent<decltype(setGroupFilter(std::declval<Attributes&>(), "", Spelling<0>()))>();
}

}  // namespace bridge

#endif
