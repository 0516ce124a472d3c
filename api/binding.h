#pragma once

#include "api/arrays.h"
#include "reprise/binding.h"
#include "toolkit/prepared_model.h"

struct rp_binding {
  reprise::BoundModel binding;
  std::vector<reprise::api::ArrayHandle> outputs;
};
