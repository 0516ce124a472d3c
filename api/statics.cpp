// The library's statics are never destroyed, because other threads may be using them during exit().
// The linker sends the calls that would register their destructors here.

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

int __real___cxa_atexit(void (*destroy)(void*), void* object, void* library);
void destroy_ios_base_init(void* object) asm("_ZNSt8ios_base4InitD1Ev");

// <iostream> counts its users, and the host program's std::cout is flushed when the last has ended.
int __wrap___cxa_atexit(void (*destroy)(void*), void* object, void* library) {
  return destroy == destroy_ios_base_init ? __real___cxa_atexit(destroy, object, library) : 0;
}
}
// NOLINTEND(bugprone-reserved-identifier)
