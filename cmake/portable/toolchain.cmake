# Builds for glibc 2.28, with every other library linked in and hidden. scripts/wheel-toolchain
# copies this file into the folder that it fills.
set(tools ${CMAKE_CURRENT_LIST_DIR}/tools)
set(static ${CMAKE_CURRENT_LIST_DIR}/static)
set(triple x86_64-conda-linux-gnu)

set(CMAKE_C_COMPILER ${tools}/bin/${triple}-gcc)
set(CMAKE_CXX_COMPILER ${tools}/bin/${triple}-g++)
set(CMAKE_C_FLAGS_INIT "-fPIC -ffunction-sections -fdata-sections")
set(CMAKE_CXX_FLAGS_INIT ${CMAKE_C_FLAGS_INIT})
# libgcc_s stays shared: a process must have one unwinder, and glibc opens that one.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT
      "-pthread -static-libstdc++ -Wl,--exclude-libs,ALL,--gc-sections,--as-needed,-z,relro")
endforeach()
set(CMAKE_CXX_STANDARD_LIBRARIES ${static}/lib/thread_exit.o)

# The build machine's own headers and libraries are for a later glibc.
set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)
list(PREPEND CMAKE_PREFIX_PATH ${static})
set(CMAKE_LIBRARY_PATH ${tools}/${triple}/sysroot/usr/lib64)
set(PKG_CONFIG_EXECUTABLE ${tools}/bin/pkgconf CACHE FILEPATH "")
set(PKG_CONFIG_ARGN --static CACHE STRING "")
set(ENV{PKG_CONFIG_LIBDIR} ${static}/lib/pkgconfig)
unset(ENV{PKG_CONFIG_PATH})
# FindProtobuf asks for the full library, which nothing uses.
set(Protobuf_LIBRARY ${static}/lib/libprotobuf-lite.a CACHE FILEPATH "")

set(REPRISE_OLDEST_LIBSTDCXX ${CMAKE_CURRENT_LIST_DIR}/oldest/lib/libstdc++.so.6)
set(REPRISE_THIRD_PARTY_LICENSES ${CMAKE_CURRENT_LIST_DIR}/licenses)
