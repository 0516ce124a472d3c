#include "cli/reports.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "cli/console.h"

namespace reprise::cli {
namespace {

constexpr std::array<std::pair<const char*, rp_counter>, 9> kCounters = {{
    {"replays", RP_COUNTER_REPLAYS},
    {"graph_builds", RP_COUNTER_GRAPH_BUILDS},
    {"lowerings", RP_COUNTER_LOWERINGS},
    {"compilations", RP_COUNTER_COMPILATIONS},
    {"allocations", RP_COUNTER_ALLOCATIONS},
    {"weight_bytes", RP_COUNTER_WEIGHT_BYTES},
    {"arena_bytes", RP_COUNTER_ARENA_BYTES},
    {"device_bytes", RP_COUNTER_DEVICE_BYTES},
    {"pool_bytes", RP_COUNTER_POOL_BYTES},
}};

std::string field(const Json& object, const char* key) { return object.at(key).get<std::string>(); }

/// A fused launch can stand for dozens of nodes; the JSON has them all.
std::string first_nodes(const Json& launch) {
  constexpr size_t kShown = 2;
  auto nodes = launch.at("nodes").get<std::vector<std::string>>();
  if (nodes.size() > kShown + 1) {
    nodes[kShown] = text("and {} more", nodes.size() - kShown);
    nodes.resize(kShown + 1);
  }
  return join(nodes);
}

void print_launches(const Json& plan, bool timed) {
  std::vector<Row> rows = {
      {"#", "stage", "us", "primitive", "backend", "kernel", "detail", "after", "nodes"}};
  for (const Json& launch : plan.at("launches")) {
    const int stage = launch.at("stage");
    rows.push_back({std::to_string(rows.size() - 1), std::to_string(stage),
                    text("{:.2f}", launch.value("us", 0.0)), field(launch, "primitive"),
                    field(launch, "backend"), field(launch, "kernel"), field(launch, "detail"),
                    join(launch.at("after").get<std::vector<int>>(), ","), first_nodes(launch)});
  }
  std::string alignments = ">>><<<<<<";
  const auto drop_column = [&](int column) {
    for (Row& row : rows) row.erase(row.begin() + column);
    alignments.erase(column, 1);
  };
  if (!timed) drop_column(2);
  if (plan.at("stages") == 1) drop_column(1);
  print_table(alignments, rows);
  if (plan.at("complete") == false)
    print_line("more stages follow, whose sizes depend on data; give the inputs to see them");
}

struct KernelTotal {
  std::string kernel;
  std::string detail;
  int launches = 0;
  double us = 0;
};

std::vector<KernelTotal> kernel_totals(const Json& profile) {
  std::vector<KernelTotal> totals;
  for (const Json& launch : profile.at("launches")) {
    const KernelTotal blank{field(launch, "kernel"), field(launch, "detail")};
    auto total = std::ranges::find_if(totals, [&](const KernelTotal& other) {
      return other.kernel == blank.kernel && other.detail == blank.detail;
    });
    if (total == totals.end()) total = totals.insert(total, blank);
    ++total->launches;
    total->us += launch.at("us").get<double>();
  }
  std::ranges::sort(totals, std::greater(), &KernelTotal::us);
  return totals;
}

std::string dot_escaped(const std::string& raw) {
  std::string safe;
  for (const char character : escaped(raw)) {
    if (character == '"' || character == '\\') safe += '\\';
    safe += character;
    if (character == '&') safe += "amp;";  // Graphviz expands entities in labels
  }
  return safe;
}

}  // namespace

Json counters_of(const rp_model* model) {
  Json counters;
  for (const auto& [key, counter] : kCounters) counters[key] = rp_model_counter(model, counter);
  return counters;
}

void print_json(const Json& value) {
  print_line(value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

void print_plan(const Json& plan) {
  print("plan for {}: {} launches", field(plan, "target"), plan.at("launches").size());
  print_launches(plan, false);
  print("arena: {}", describe_bytes(plan.at("arena_bytes").get<uint64_t>()));
  print("packed weights: {}", describe_bytes(plan.at("weight_bytes").get<uint64_t>()));
  if (plan.contains("padding_mask"))
    print("padding is left out, by the mask '{}'", field(plan, "padding_mask"));
}

void print_profile(const Json& profile) {
  const auto total_us = profile.at("total_us").get<double>();
  print("profile: {} launches, {:.1f} us", profile.at("launches").size(), total_us);
  print_launches(profile, true);
  std::vector<Row> rows = {{"us", "share", "launches", "us each", "kernel", "detail"}};
  for (const KernelTotal& total : kernel_totals(profile)) {
    rows.push_back({text("{:.2f}", total.us), text("{:.1f}%", 100 * total.us / total_us),
                    std::to_string(total.launches), text("{:.2f}", total.us / total.launches),
                    total.kernel, total.detail});
  }
  print_line("by kernel:");
  print_table(">>>><<", rows);
}

void print_dot(const Json& plan) {
  print_line("digraph plan {");
  print_line("  node [shape=box];");
  size_t index = 0;
  for (const Json& launch : plan.at("launches")) {
    Row lines = {text("{}: {}", field(launch, "primitive"), field(launch, "backend")),
                 field(launch, "kernel"), field(launch, "detail"), first_nodes(launch)};
    std::ranges::transform(lines, lines.begin(), dot_escaped);
    print("  n{} [label=\"{}\"];", index, join(lines, "\\n"));
    for (const Json& before : launch.at("after")) print("  n{} -> n{};", before.get<int>(), index);
    ++index;
  }
  print_line("}");
}

}  // namespace reprise::cli
