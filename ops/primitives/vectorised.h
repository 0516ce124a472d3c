#pragma once

/// Compiles a function of plain loops, with all that it calls, once more for AVX2 and for any other
/// targets given. The dynamic linker picks one for the processor. The function must not throw.
#if defined(__x86_64__) && !defined(__clang__) && __GNUC__ >= 12
#define RP_VECTORISED(...) \
  [[ gnu::flatten, gnu::target_clones(__VA_ARGS__ __VA_OPT__(, ) "arch=x86-64-v3", "default") ]]
#else
#define RP_VECTORISED(...)
#endif
