#include "cli/shapes.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "cli/name_list.h"
#include "runtime/support/error.h"

namespace reprise::cli {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;
using NamedSizes = std::map<std::string, int64_t>;

struct ShapeItem {
  std::string name;
  Dims shape;
};

ShapeItem parse_item(const std::string& item) {
  const size_t colon = item.rfind(':');  // names may hold colons; sizes never do
  const auto require_form = [&](bool holds) {
    require(holds, kInvalid, "'{}' is not a name and a shape, such as image:1x3x224x224", item);
  };
  require_form(colon != std::string::npos);
  ShapeItem parsed{item.substr(0, colon), {}};
  std::string_view sizes = std::string_view(item).substr(colon + 1);
  if (sizes == "scalar") return parsed;
  sizes.remove_prefix(std::min(sizes.find_first_not_of(' '), sizes.size()));
  for (const char* at = sizes.begin();; ++at) {
    const auto [end, error] = std::from_chars(at, sizes.end(), parsed.shape.emplace_back());
    require_form(error == std::errc() && (end == sizes.end() || *end == 'x' || *end == 'X'));
    at = end;
    if (at == sizes.end()) break;
  }
  element_count(parsed.shape);  // refuses negative and overflowing sizes
  return parsed;
}

bool matches_wildcard(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  return star != std::string_view::npos && name.size() + 1 >= pattern.size() &&
         name.starts_with(pattern.substr(0, star)) && name.ends_with(pattern.substr(star + 1));
}

std::vector<ShapeItem> parse_items(const Model& model, const std::vector<std::string>& lists) {
  std::vector<ShapeItem> items;
  for (const std::string& word : split_name_lists(lists)) {
    ShapeItem item = parse_item(word);
    const auto is_meant = [&](const Declared& input) {
      return input.name == item.name || matches_wildcard(item.name, input.name);
    };
    if (std::ranges::none_of(model.inputs(), is_meant)) {
      fail_listing_inputs(model, text("there is no input '{}'", item.name));
    }
    require(std::ranges::count(items, item.name, &ShapeItem::name) == 0, kInvalid,
            "the shape of '{}' is given twice", item.name);
    items.push_back(std::move(item));
  }
  return items;
}

/// An exact name comes before a wildcard, and must agree with the input's file.
std::optional<Dims> stated_shape(const Declared& input, const std::vector<ShapeItem>& items,
                                 const std::optional<Tensor>& given) {
  const auto exact = std::ranges::find(items, input.name, &ShapeItem::name);
  if (given && exact != items.end()) {
    require(given->shape() == exact->shape, kInvalid,
            "the input '{}' has the shape {} in its file, but {} in --shapes", input.name,
            given->shape(), exact->shape);
  }
  if (given) return given->shape();
  if (exact != items.end()) return exact->shape;
  for (const ShapeItem& item : items) {
    if (matches_wildcard(item.name, input.name)) return item.shape;
  }
  return std::nullopt;
}

void learn_sizes(const Declared& input, const Dims& shape, NamedSizes& sizes) {
  require(input.dims.empty() || shape.size() == input.dims.size(), Status::kBadRequest,
          "the shape {} does not suit the input {}", shape, input);
  for (size_t axis = 0; axis < input.dims.size(); ++axis) {
    if (!input.dim_names[axis].empty()) sizes.emplace(input.dim_names[axis], shape[axis]);
  }
}

Dims implied_shape(const Model& model, const Declared& input, const NamedSizes& sizes) {
  Dims shape = input.dims;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto known = sizes.find(input.dim_names[axis]);
    if (shape[axis] < 0 && known != sizes.end()) shape[axis] = known->second;
  }
  if (!input.has_shape || std::ranges::count(shape, -1) > 0) {
    fail_listing_inputs(model, text("give the shape of '{}' with --shapes", input.name));
  }
  return shape;
}

}  // namespace

Flag shapes_flag(std::vector<std::string>& lists) {
  return list_flag("--shapes", "NAME:AxB,...", lists,
                   "Input shapes, such as input_ids:1x128,attention_mask:1x128");
}

std::vector<Tensor> shaped_inputs(const Model& model, const std::vector<std::string>& lists,
                                  const GivenInputs& given) {
  const std::vector<ShapeItem> items = parse_items(model, lists);
  std::vector<std::optional<Dims>> stated;
  NamedSizes sizes;
  for (size_t index = 0; index < given.size(); ++index) {
    const Declared& input = model.inputs()[index];
    const auto& shape = stated.emplace_back(stated_shape(input, items, given[index]));
    if (shape) learn_sizes(input, *shape, sizes);
  }
  std::vector<Tensor> inputs;
  for (size_t index = 0; index < given.size(); ++index) {
    const Declared& input = model.inputs()[index];
    const std::optional<Dims>& shape = stated[index];
    const Tensor blank(input.dtype, shape ? *shape : implied_shape(model, input, sizes), nullptr);
    inputs.push_back(given[index].value_or(blank));
  }
  return inputs;
}

std::string shapes_text(const Model& model, const std::vector<Tensor>& inputs) {
  std::vector<std::string> items;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Dims& shape = inputs[index].shape();
    items.push_back(
        text("{}:{}", model.inputs()[index].name, shape.empty() ? "scalar" : join(shape, "x")));
  }
  return join(items, ",");
}

}  // namespace reprise::cli
