/* An upload, a preprocessing kernel, ResNet-50, a top-5 and a callback, as one graph launch for
 * each frame: classify_frame classify_frame.cu MODEL WIDTH HEIGHT < frames.rgb */
#include "example.h"

enum { kSide = 224, kClasses = 1000, kLargestSide = 16384 };

static void report(void* classes) {
  const int32_t* best = classes;
  printf("%d %d %d %d %d\n", best[0], best[1], best[2], best[3], best[4]);
}

int main(int argc, char** argv) {
  require(argc == 5, "usage: classify_frame SOURCE.cu MODEL WIDTH HEIGHT < frames.rgb");
  const int32_t width = atoi(argv[3]);
  const int32_t height = atoi(argv[4]);
  require(width > 0 && height > 0 && width <= kLargestSide && height <= kLargestSide,
          "a frame's sides are from 1 to 16384");
  rp_device* gpu = NULL;
  check(rp_device_get("cuda", &gpu));
  rp_model* model = load_model(argv[2], gpu);
  require(rp_model_input_count(model) == 1, "the model must have one input");
  const rp_dtype real = rp_model_input(model, 0)->dtype;

  rp_program* program = read_program(argv[1]);
  if (real == RP_FLOAT16) check(rp_program_set(program, "flag", "-DHALF"));
  rp_launch preprocess = {sizeof preprocess, .grid = {kSide, 3}, .block = {kSide}};
  rp_launch top_five = {sizeof top_five, .grid = {kClasses}, .block = {kClasses}};
  check(rp_program_kernel(program, gpu, "preprocess", &preprocess.kernel));
  check(rp_program_kernel(program, gpu, "top_five", &top_five.kernel));

  const rp_pool_options pinned_options = {sizeof pinned_options, RP_MEMORY_KIND_PINNED};
  const int64_t frame_shape[] = {height, width, 3};
  rp_pool *pinned, *memory = rp_device_pool(gpu);
  rp_array *host_frame, *frame, *image, *logits, *best;
  rp_binding* classifier;
  check(rp_pool_create(gpu, &pinned_options, &pinned));
  check(rp_array_empty(pinned, RP_UINT8, 3, frame_shape, NULL, &host_frame));
  check(rp_array_empty(memory, RP_UINT8, 3, frame_shape, NULL, &frame));
  check(rp_array_empty(memory, real, 4, (int64_t[]){1, 3, kSide, kSide}, NULL, &image));
  check(rp_array_empty(memory, real, 2, (int64_t[]){1, kClasses}, NULL, &logits));
  check(rp_array_zeros(pinned, RP_INT32, 1, (int64_t[]){5}, NULL, &best));
  check(rp_binding_create(model, &image, 1, &logits, 1, &classifier));
  preprocess.arguments = (rp_argument[]){{image}, {frame}, {NULL, &width, 4}, {NULL, &height, 4}};
  preprocess.argument_count = 4;
  top_five.arguments = (rp_argument[]){{best}, {logits}};
  top_five.argument_count = 2;

  rp_graph* graph;
  rp_node* step[4];
  rp_executable* pipeline;
  check(rp_graph_create(gpu, &graph));
  check(rp_graph_add_memcpy(graph, (rp_after){0}, frame, host_frame, &step[0]));
  check(rp_graph_add_kernel(graph, after(&step[0]), &preprocess, &step[1]));
  check(rp_graph_add_model(graph, after(&step[1]), classifier, &step[2]));
  check(rp_graph_add_kernel(graph, after(&step[2]), &top_five, &step[3]));
  check(rp_graph_add_callback(graph, after(&step[3]), report, rp_array_describe(best)->data, NULL,
                              NULL));
  check(rp_graph_instantiate(graph, &pipeline));

  const rp_array_info* pixels = rp_array_describe(host_frame);
  while (fread(pixels->data, pixels->count, 1, stdin) == 1)
    check(rp_executable_launch(pipeline, NULL));

  rp_array* arrays[] = {host_frame, frame, image, logits, best};
  for (size_t i = 0; i < COUNT(arrays); ++i) rp_array_release(arrays[i]);
  rp_executable_release(pipeline);
  rp_graph_release(graph);
  rp_binding_release(classifier);
  rp_pool_release(pinned);
  rp_kernel_release(preprocess.kernel);
  rp_kernel_release(top_five.kernel);
  rp_program_release(program);
  rp_model_release(model);
  return 0;
}
