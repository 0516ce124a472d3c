#include "reprise/batching.h"

#include "api/boundary.h"
#include "engine/tools/batching.h"

using namespace reprise;
using api::given;

rp_status rp_model_batching_obstacle(rp_model* model, const rp_tensor* inputs, size_t input_count,
                                     int64_t most_rows, char** obstacle) {
  return api::guarded([&] {
    given(obstacle, "obstacle") = nullptr;
    std::vector<InputView> views;
    api::view_inputs(inputs, input_count, views);
    if (const auto found = obstacle_to_batching(*given(model, "model").model, views, most_rows))
      *obstacle = api::copy_text(*found);
  });
}
