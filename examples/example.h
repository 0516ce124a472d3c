/* What the toolkit's examples share. */
#ifndef REPRISE_EXAMPLE_H
#define REPRISE_EXAMPLE_H

#include <reprise/graph.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT(list) (sizeof(list) / sizeof *(list))

static inline void require(int condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "%s\n", message);
  exit(2);
}

static inline void check(rp_status status) {
  if (status != RP_OK) require(0, rp_last_error());
}

static inline rp_after after(rp_node* const* node) { return (rp_after){node, 1}; }

static inline rp_program* read_program(const char* path) {
  static char source[1 << 16];
  FILE* file = fopen(path, "r");
  require(file != NULL, "cannot open the CUDA source");
  source[fread(source, 1, sizeof source - 1, file)] = 0;
  fclose(file);
  rp_program* program = NULL;
  check(rp_program_create(path, source, &program));
  return program;
}

static inline rp_model* load_model(const char* path, const rp_device* device) {
  rp_options* options = NULL;
  rp_model* model = NULL;
  check(rp_options_create(&options));
  check(rp_options_set(options, "device", rp_device_label(device)));
  check(rp_model_load(path, options, &model));
  rp_options_release(options);
  return model;
}

static inline void print_rows(const float* values, int rows, int columns) {
  for (int i = 0; i < rows * columns; ++i)
    printf("%.7g%c", values[i], (i + 1) % columns == 0 ? '\n' : ' ');
}

#endif /* REPRISE_EXAMPLE_H */
