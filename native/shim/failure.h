// Turns every kind of exception into plain data, so that none crosses a thread or the C ABI.
#ifndef SOAM_BRIDGE_FAILURE_H
#define SOAM_BRIDGE_FAILURE_H

#include <cxxabi.h>

#include <stdexcept>
#include <string>

#include "soam.h"

namespace bridge {

inline std::string textOf(const char* text) { return text ? text : ""; }

struct Failure {
  Failure() {}
  explicit Failure(const std::string& reason) : happened(true), text(reason) {}
  explicit Failure(const soam::SoamException& error)
      : happened(true), text(textOf(error.what())), type(textOf(error.getErrorType())),
        code(error.getErrorCode()) {
    // Who owns this pointer is not documented. Not freeing it is the choice that cannot crash.
    const soam::SoamException* embedded = error.getEmbeddedException();
    if (!embedded) return;
    embeddedText = textOf(embedded->what());
    embeddedType = textOf(embedded->getErrorType());
    embeddedCode = embedded->getErrorCode();
  }

  void raise() const {
    if (happened) throw std::runtime_error(text);
  }

  bool happened = false;
  std::string text;
  std::string type;
  int code = 0;
  std::string embeddedText;
  std::string embeddedType;
  int embeddedCode = 0;
};

inline Failure failureOf(soam::SoamExceptionPtr error) {
  return error.isNull() ? Failure("The SDK gave no reason.") : Failure(*error.operator->());
}

template <class Action>
Failure attempt(Action action) {
  try {
    action();
    return Failure();
  } catch (const soam::SoamException& error) {
    return Failure(error);
  } catch (const std::exception& error) {
    return Failure(textOf(error.what()));
  } catch (abi::__forced_unwind&) {
    // The SDK is ending this thread; swallowing that would abort the process.
    throw;
  } catch (...) {
    return Failure("The SDK threw an exception of an unknown type.");
  }
}

// For overrides declared throw(SoamException), where any other exception would end the process.
template <class Action>
void throwingOnlySoam(Action action) {
  try {
    action();
  } catch (const soam::SoamException&) {
    throw;
  } catch (const std::exception& error) {
    throw soam::FailureException(error.what());
  }
}

}  // namespace bridge

#endif
