// conda-forge's libstdc++ is built for a glibc that cannot destroy thread_local objects, and only
// imitates that. runtime/support/exit.cpp needs the real order: before every exit handler.

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

int __cxa_thread_atexit_impl(void (*destroy)(void*), void* object, void* library);

[[gnu::visibility("hidden")]] int __cxa_thread_atexit(void (*destroy)(void*), void* object,
                                                      void* library) {
  return __cxa_thread_atexit_impl(destroy, object, library);
}
}
// NOLINTEND(bugprone-reserved-identifier)
