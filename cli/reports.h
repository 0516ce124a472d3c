// The library's JSON about plans, for people and for Graphviz.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "reprise/reprise.h"

namespace reprise::cli {

using Json = nlohmann::ordered_json;

/// Each rp_counter by name.
Json counters_of(const rp_model* model);

/// On one line. Bytes that are not UTF-8 are replaced.
void print_json(const Json& value);
void print_plan(const Json& plan);
/// Each launch with its time, and then the times summed by kernel and sizes.
void print_profile(const Json& profile);
void print_dot(const Json& plan);

}  // namespace reprise::cli
