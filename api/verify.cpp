#include "reprise/verify.h"

#include <cmath>

#include "api/boundary.h"
#include "engine/tools/reports.h"

using namespace reprise;
using api::given;

rp_status rp_model_verify(rp_model* model, const rp_tensor* inputs, size_t input_count,
                          double bound, char** json) {
  return api::guarded([&] {
    given(json, "json") = nullptr;
    require(!std::isnan(bound), Status::kInvalidArgument, "the bound is not a number");
    std::vector<InputView> views;
    api::view_inputs(inputs, input_count, views);
    *json = api::copy_text(verification_report(*given(model, "model").model, views,
                                               bound < 0 ? std::nullopt : std::optional(bound)));
  });
}
