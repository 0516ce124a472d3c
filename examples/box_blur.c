/* A custom operator, example.BoxBlur, whose kernel loads its tile through a tensor map. It runs a
 * model that uses it on a ramp, and prints the result: box_blur box_blur.cu MODEL DEVICE */
#include <reprise/custom_op.h>
#include <reprise/tensor_map.h>

#include "example.h"

enum { kRows = 45, kColumns = 72, kTile = 32 };

static rp_status blur_shape(rp_custom_call* call, void* kernel) {
  (void)kernel;
  const rp_array_info* x = rp_array_describe(rp_custom_call_input(call, 0));
  if (x == NULL || x->dtype != RP_FLOAT32 || x->rank != 2)
    return rp_custom_call_fail(call, "it takes a float32 matrix");
  return rp_custom_call_add_output(call, x->dtype, x->rank, x->shape);
}

static rp_status blur_on_cuda(rp_custom_call* call, void* kernel) {
  rp_array* image = rp_custom_call_input(call, 0);
  const int32_t rows = (int32_t)rp_array_describe(image)->shape[0];
  const int32_t columns = (int32_t)rp_array_describe(image)->shape[1];
  rp_tensor_map map;
  const rp_status status =
      rp_tensor_map_tiled(image, (int64_t[]){kTile + 2, kTile + 8}, NULL, &map);
  if (status != RP_OK) return status;
  const rp_argument arguments[] = {{rp_custom_call_output(call, 0)},
                                   {image, &map, sizeof map},
                                   {NULL, &rows, 4},
                                   {NULL, &columns, 4}};
  const rp_launch launch = {sizeof launch,
                            kernel,
                            .grid = {(columns + kTile - 1) / kTile, (rows + kTile - 1) / kTile},
                            .block = {kTile, kTile},
                            .arguments = arguments,
                            .argument_count = COUNT(arguments)};
  return rp_kernel_launch(&launch, rp_custom_call_stream(call));
}

static rp_status blur_on_cpu(rp_custom_call* call, void* kernel) {
  (void)kernel;
  const rp_array_info* image = rp_array_describe(rp_custom_call_input(call, 0));
  const float* pixels = image->data;
  float* blurred = rp_array_describe(rp_custom_call_output(call, 0))->data;
  const int64_t rows = image->shape[0];
  const int64_t columns = image->shape[1];
  for (int64_t pixel = 0; pixel < rows * columns; ++pixel) {
    float sum = 0;
    for (int i = 0; i < 9; ++i) {
      const int64_t y = pixel / columns + i / 3 - 1;
      const int64_t x = pixel % columns + i % 3 - 1;
      if (y >= 0 && y < rows && x >= 0 && x < columns) sum += pixels[y * columns + x];
    }
    blurred[pixel] = sum / 9;
  }
  return RP_OK;
}

int main(int argc, char** argv) {
  require(argc == 4, "usage: box_blur SOURCE.cu MODEL DEVICE");
  rp_device* device = NULL;
  rp_kernel* kernel = NULL; /* it lasts as long as the operator, which is for good */
  check(rp_device_get(argv[3], &device));
  if (rp_device_ordinal(device) >= 0) {
    rp_program* program = read_program(argv[1]);
    check(rp_program_kernel(program, device, "box_blur", &kernel));
    rp_program_release(program);
  }
  const rp_custom_op blur = {sizeof blur,  "example",   "BoxBlur", blur_shape,
                             blur_on_cuda, blur_on_cpu, kernel};
  check(rp_custom_op_register(&blur));

  static float result[kRows * kColumns];
  rp_model* model = load_model(argv[2], device);
  rp_array *ramp, *image;
  rp_binding* binding;
  check(rp_array_arange(rp_device_pool(device), RP_FLOAT32, 0, kRows * kColumns, 1, NULL, &ramp));
  check(rp_array_reshape(ramp, 2, (int64_t[]){kRows, kColumns}, &image));
  check(rp_binding_create(model, &image, 1, NULL, 0, &binding));
  check(rp_binding_enqueue(binding, NULL));
  check(rp_array_read(rp_binding_output(binding, 0), result, sizeof result));
  print_rows(result, kRows, kColumns);

  rp_binding_release(binding);
  rp_array_release(image);
  rp_array_release(ramp);
  rp_model_release(model);
  return 0;
}
