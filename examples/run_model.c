/* Runs a model with one float32 input and output on one row: run_model MODEL 0.5 -1 2 */
#include <reprise/reprise.h>
#include <stdio.h>
#include <stdlib.h>

enum { kMaxValues = 1024 };

static void require(int condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "%s\n", message);
  exit(2);
}

static void check(rp_status status) {
  if (status != RP_OK) require(0, rp_last_error());
}

int main(int argc, char** argv) {
  require(argc > 2 && argc - 2 <= kMaxValues, "usage: run_model MODEL NUMBER...");
  float row[kMaxValues];
  for (int i = 2; i < argc; ++i) row[i - 2] = strtof(argv[i], NULL);

  rp_model* model = NULL;
  rp_runner* runner = NULL;
  check(rp_model_load(argv[1], NULL, &model));
  check(rp_runner_create(model, &runner));

  const int64_t shape[] = {1, argc - 2};
  const rp_tensor input = {
      .dtype = RP_FLOAT32, .memory = RP_MEMORY_HOST, .rank = 2, .shape = shape, .data = row};
  rp_tensor output = {.memory = RP_MEMORY_HOST, .data = NULL}; /* borrows the runner's memory */
  check(rp_runner_run(runner, &input, 1, &output, 1));
  require(output.dtype == RP_FLOAT32, "the output is not float32");

  const float* values = output.data;
  printf("%s on %s:", output.name, rp_model_device(model));
  for (size_t i = 0; i < output.bytes / sizeof(float); ++i) printf(" %g", values[i]);
  printf("\n");

  rp_runner_release(runner);
  rp_model_release(model);
  return 0;
}
