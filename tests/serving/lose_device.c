/* Preloaded into a cluster. Each process that runs a request notes its id in $REPLICAS, and loses
 * its device once the test has put a file PID.lost there. */
#include <dlfcn.h>
#include <fcntl.h>
#include <reprise/reprise.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void* real(const char* name) {
  return dlsym(dlopen("libreprise.so.0", RTLD_LAZY | RTLD_NOLOAD), name);
}

static int open_own_file(const char* suffix, int flags) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%d.%s", getenv("REPLICAS"), getpid(), suffix);
  const int file = open(path, flags, 0600);
  return file >= 0 && close(file) == 0;
}

const char* rp_last_error(void) {
  const char* (*last_error)(void) = real("rp_last_error");
  return open_own_file("lost", O_RDONLY) ? "the device was lost on purpose" : last_error();
}

rp_status rp_runner_run(rp_runner* runner, const rp_tensor* inputs, size_t input_count,
                        rp_tensor* outputs, size_t output_count) {
  __typeof__(rp_runner_run)* run = real("rp_runner_run");
  open_own_file("ran", O_CREAT | O_WRONLY);
  if (open_own_file("lost", O_RDONLY)) return RP_DEVICE_LOST;
  return run(runner, inputs, input_count, outputs, output_count);
}
