// What libsoambase needs beyond the public API.
#ifndef SOAM_LOCAL_INTERNALS_H
#define SOAM_LOCAL_INTERNALS_H

#include <atomic>
#include <cstdlib>
#include <string>

#include "soam.h"

namespace soam {

// A program that was compiled before SessionPlacement existed has none to read. One that sets it also puts this
// in SessionWishes::id, which a new session has no other use for.
const char* const PlacedMark = "placed";

struct Internals {
  static SoamException error(const std::string& text, int code = 0, const char* type = "SoamException") {
    return SoamException(type, text.c_str(), code);
  }
  static void embed(SoamException& outer, const SoamException& inner) {
    outer.embedded_ = new SoamException(inner);
  }
  static Message* input(const TaskSubmissionAttributes& task) { return task.input_; }
  static const std::string& tag(const TaskSubmissionAttributes& task) { return task.tag_; }
  static Message* commonData(const SessionUpdateAttributes& update) { return update.commonData_; }
  template <class Attributes>
  static const SessionWishes& wishes(const Attributes& session) {
    return session.wishes_;
  }
  static SessionPlacement placement(const SessionCreationAttributes& session) {
    return session.wishes_.id == PlacedMark ? session.placement_ : SessionPlacement();
  }
};

// SOAM_LOCAL_QUIRKS lists ways in which a real SDK might differ, so that tests can reach the
// fallbacks, and can show that `doctor --conformance` notices each.
inline bool hasQuirk(const char* name) {
  const char* quirks = std::getenv("SOAM_LOCAL_QUIRKS");
  return quirks && ("," + std::string(quirks) + ",").find("," + std::string(name) + ",") != std::string::npos;
}

}  // namespace soam

#endif
