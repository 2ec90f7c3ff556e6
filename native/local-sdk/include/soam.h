// The local grid's SOAM API. It is not IBM's header: it declares the publicly attested calls, and is
// as strict as they are, so that code which compiles here has a fair chance of compiling there. It and
// SoamSrc.cpp keep to C++98, the default of the compiler that IBM builds its sample with.
//
// Deployed packages and users' programs were compiled against earlier copies, and must still run. So add a
// virtual function or a member only at the end of its class, and let the library read no member that is new.
#ifndef SOAM_LOCAL_SOAM_H
#define SOAM_LOCAL_SOAM_H

#include <assert.h>
#include <string.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#define SOAM_ASSERT(condition) assert(condition)
#define SOAM_NULL_PTR 0
#define globalConst(name) (::soam::constants::name)

// IBM's makefiles name libsoambase before SoamSrc.o. A linker that drops unused libraries would drop it, if
// the program's own objects did not refer to it.
extern "C" void soambase_initialize();
static void (*const soambase_needed)() __attribute__((used)) = soambase_initialize;

namespace soam {

typedef int SoamInt;
typedef unsigned int SoamUInt;
typedef int SoamInt32;
typedef unsigned int SoamUInt32;
typedef long SoamLong;
typedef unsigned long SoamULong;
typedef bool SoamBool;

namespace constants {
const SoamLong TimeoutInfinite = -1;
}

// Lets libsoambase reach what the public API does not show.
struct Internals;

class Counted {
 protected:
  Counted() : references_(0) {}
  Counted(const Counted&) : references_(0) {}
  Counted& operator=(const Counted&) { return *this; }
  virtual ~Counted() {}

 private:
  template <class T>
  friend class SoamSmartPtr;
  long references_;
};

// No get(), reset() or conversion to bool: none of them is attested.
template <class T>
class SoamSmartPtr {
 public:
  SoamSmartPtr(T* target = 0) : target_(target) { retain(); }
  SoamSmartPtr(const SoamSmartPtr& other) : target_(other.target_) { retain(); }
  ~SoamSmartPtr() {
    Counted* counted = target_;
    if (counted && __atomic_sub_fetch(&counted->references_, 1, __ATOMIC_ACQ_REL) == 0) delete counted;
  }
  SoamSmartPtr& operator=(SoamSmartPtr other) {
    std::swap(target_, other.target_);
    return *this;
  }
  T* operator->() const { return target_; }
  bool isNull() const { return target_ == 0; }
  friend bool operator==(const SoamSmartPtr& one, const SoamSmartPtr& other) {
    return one.target_ == other.target_;
  }
  friend bool operator!=(const SoamSmartPtr& one, const SoamSmartPtr& other) { return !(one == other); }

 private:
  void retain() {
    if (target_) __atomic_add_fetch(&static_cast<Counted*>(target_)->references_, 1, __ATOMIC_RELAXED);
  }
  T* target_;
};

// Not a std::exception, since IBM's reference shows no base class.
class SoamException : public Counted {
 public:
  enum { CONNECTION_ERROR = 20090 };

  SoamException() throw() : type_("SoamException"), code_(0) {}
  virtual ~SoamException() throw() {}
  virtual const char* what() const throw() { return text_.c_str(); }
  virtual int getErrorCode() const throw() { return code_; }
  virtual const char* getErrorType() const throw() { return type_.c_str(); }
  SoamException* getEmbeddedException() const throw() { return embedded_.operator->(); }

 protected:
  SoamException(const char* type, const char* text, int code)
      : type_(type), text_(text ? text : ""), code_(code) {}

 private:
  friend struct Internals;
  std::string type_;
  std::string text_;
  int code_;
  SoamSmartPtr<SoamException> embedded_;
};
typedef SoamSmartPtr<SoamException> SoamExceptionPtr;

class FailureException : public SoamException {
 public:
  FailureException(const char* errorDescription, int errorCode = 0) throw()
      : SoamException("FailureException", errorDescription, errorCode) {}
};

class FatalException : public SoamException {
 public:
  FatalException(const char* errorDescription, int errorCode = 0) throw()
      : SoamException("FatalException", errorDescription, errorCode) {}
};

}  // namespace soam

#include "soam/messages.h"

#include "soam/client.h"
#include "soam/service.h"

#endif
