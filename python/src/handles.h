// Statuses as exceptions, and the C API's handles as values.
#pragma once

#include <nanobind/nanobind.h>
#include <reprise/reprise.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace reprise::python {

namespace nb = nanobind;
using namespace nb::literals;

/// Reaches Python as the class that reprise.errors has for the status.
struct Failure : std::runtime_error {
  Failure(rp_status status, const std::string& message) : runtime_error(message), status(status) {}
  rp_status status;
};

inline void check(rp_status status) {
  if (status != RP_OK) throw Failure(status, rp_last_error());
}

inline void require(bool condition, const char* message) {
  if (!condition) throw Failure(RP_INVALID_ARGUMENT, message);
}

/// For the calls that poll.
inline bool is_done(rp_status status) {
  if (status != RP_PENDING) check(status);
  return status == RP_OK;
}

/// Lets go of the GIL, unless an outer one has. Any call that can block is made under one, since
/// the work that it waits for may include a Python callback.
class WithoutGil {
 public:
  WithoutGil() : is_outermost_(!std::exchange(is_released, true)) {
    if (is_outermost_) state_ = PyEval_SaveThread();
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    if (!is_outermost_) return;
    PyEval_RestoreThread(state_);
    is_released = false;
  }

  /// The stable ABI cannot ask Python this.
  static inline thread_local bool is_released = false;

 private:
  bool is_outermost_;
  PyThreadState* state_ = nullptr;
};
inline constexpr nb::call_guard<WithoutGil> kBlocks;

template <class Call>
void check_without_gil(const Call& call) {
  const WithoutGil unlocked;
  check(call());
}

/// From any thread. Once Python is ending, it does nothing. With noexcept this is a frame at which
/// daemon_threads.cpp stops the thread; nanobind's own way to take the GIL is not.
template <class Work>
void with_gil(const Work& work) noexcept {
  if (Py_IsInitialized() == 0) return;
  const PyGILState_STATE gil = PyGILState_Ensure();
  const bool was_released = std::exchange(WithoutGil::is_released, false);
  work();
  WithoutGil::is_released = was_released;
  PyGILState_Release(gil);
}

template <class T>
using Handle = std::shared_ptr<T>;

template <class T>
Handle<T> own(T* handle, void (*release)(T*)) {
  return {handle, [release](T* owned) {
            const WithoutGil unlocked;
            release(owned);
          }};
}

/// Owns what `create` writes through its last parameter.
template <class T, class Create, class... Args>
Handle<T> make(void (*release)(T*), Create create, Args... arguments) {
  T* handle = nullptr;
  const WithoutGil unlocked;
  check(create(arguments..., &handle));
  return own(handle, release);
}

/// Text from a file need not be UTF-8.
nb::str to_str(std::string_view text);
/// Refuses text with a zero in it, which C would cut short.
const char* c_text(const std::string& text);
const char* c_text(const nb::bytes& text);

/// The text that `call` returns through its last parameter, if any.
template <class Call, class... Args>
std::optional<nb::str> text_from(Call call, Args... arguments) {
  char* text = nullptr;
  check_without_gil([&] { return call(arguments..., &text); });
  const std::unique_ptr<char, void (*)(char*)> owned(text, rp_text_free);
  return text != nullptr ? std::optional(to_str(text)) : std::nullopt;
}

/// A Python function as an rp_callback with its user data. Its exceptions are reported as
/// unraisable, since there is no caller to give them to.
struct Callback {
  using Function = nb::typed<nb::callable, nb::object()>;

  static void* hold(const Function& function) { return function.inc_ref().ptr(); }
  static void call(void* function);
  static void release(void* function);
};

}  // namespace reprise::python
