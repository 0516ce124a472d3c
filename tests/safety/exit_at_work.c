/* exit_at_work WORK DEVICE MODEL MILLISECONDS EXITER: a thread does WORK (load, run or compile) on
 * a model of one float32 vector, again and again. So long after it has begun, the thread EXITER
 * (main or other) calls exit(). */
#include <pthread.h>
#include <reprise/reprise.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char** arguments;
static sem_t begun;

/* An error is right once the process is exiting. */
static void check(rp_status status) {
  if (status == RP_OK) return;
  if (status == RP_CANCELLED) pthread_exit(NULL);
  fprintf(stderr, "%s\n", rp_last_error());
  _exit(1);
}

static void* work(void* unused) {
  static float values[8];
  rp_options* options = NULL;
  check(rp_options_create(&options));
  check(rp_options_set(options, "device", arguments[2]));
  if (strcmp(arguments[1], "compile") == 0) check(rp_options_set(options, "cache_dir", ""));
  /* Only the main thread's exit() is safe while NVRTC starts. */
  const int waits_for_nvrtc = strcmp(arguments[5], "main") != 0;
  if (!waits_for_nvrtc) sem_post(&begun);
  for (;;) {
    rp_model* model = NULL;
    rp_runner* runner = NULL;
    check(rp_model_load(arguments[3], options, &model));
    check(rp_runner_create(model, &runner));
    for (int64_t length = 1; length <= 8 && strcmp(arguments[1], "load") != 0; ++length) {
      const rp_tensor input = {NULL, RP_FLOAT32, RP_MEMORY_HOST, 1, &length, values, 0};
      rp_tensor output = {0};
      char* plan = NULL;
      check(strcmp(arguments[1], "run") == 0 ? rp_runner_run(runner, &input, 1, &output, 1)
                                             : rp_model_plan(model, &input, 1, "sm_80", 1, &plan));
      rp_text_free(plan);
    }
    if (waits_for_nvrtc) sem_post(&begun);
    rp_runner_release(runner);
    rp_model_release(model);
  }
  return unused;
}

static void* leave(void* unused) {
  sem_wait(&begun);
  usleep(1000 * atoi(arguments[4]));
  exit(0);
  return unused;
}

/* It runs after the libraries' handlers, and gives the thread time to trip over what they did. */
static void linger(void) { usleep(100000); }

int main(int count, char** values) {
  pthread_t thread;
  if (count != 6) return 2;
  arguments = values;
  sem_init(&begun, 0, 0);
  atexit(linger);
  pthread_create(&thread, NULL, work, NULL);
  if (strcmp(arguments[5], "main") == 0) leave(NULL);
  pthread_create(&thread, NULL, leave, NULL);
  return pthread_join(thread, NULL);
}
