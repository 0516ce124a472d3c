#pragma once

#include <string>
#include <vector>

namespace reprise {

/// A library that is opened when it is first needed, and stays open.
class SharedLibrary {
 public:
  /// Tries the system's search path, then `folders`. Fails with kNoDevice.
  SharedLibrary(const char* file, const std::vector<std::string>& folders = {});
  void* symbol(const char* name) const;

 private:
  const char* file_;
  void* handle_;
};

#define RP_QUOTE(name) #name
/// The library's `function`, with the type and versioned name that its header gives it. Each use
/// looks it up once.
#define RP_SYMBOL(library, function)                                                 \
  ([] {                                                                              \
    static auto* const found =                                                       \
        reinterpret_cast<decltype(&function)>((library).symbol(RP_QUOTE(function))); \
    return found;                                                                    \
  }())

}  // namespace reprise
