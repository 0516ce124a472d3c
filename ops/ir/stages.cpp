#include "ops/ir/stages.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "runtime/support/error.h"

namespace reprise {
namespace {

/// Views, formulas of sizes and arithmetic on a few integers cost a later stage next to nothing. It
/// may also find that they follow from the new symbols.
bool is_cheap(const Value* value) {
  constexpr int64_t kMostElements = 64;
  const bool is_small = !is_float(value->dtype) && is_static(value->shape) &&
                        product(value->shape).hint() <= kMostElements;
  return value->from<View>() != nullptr || value->from<Input>() != nullptr ||
         (value->from<Map>() != nullptr && (is_small || value->op->inputs.empty()));
}

/// The places of those values, from `first` on, that a later stage could not have cheaply.
std::vector<int> worth_carrying(const std::vector<Value*>& values, int first) {
  std::vector<int> places;
  for (int place = first; place < std::ssize(values); ++place) {
    if (values[place] != nullptr) places.push_back(place);
  }
  std::ranges::stable_sort(places, {}, [&](int place) { return values[place]->id; });
  std::unordered_set<const Value*> carried(values.begin(), values.begin() + first);
  std::erase_if(places, [&](int place) {
    bool is_costly = false;
    ops_behind({&values[place], 1}, [&](const Value* value) {
      if (value->is_constant || carried.contains(value)) return true;
      return is_costly |= !is_cheap(value);
    });
    if (is_costly) carried.insert(values[place]);
    return !is_costly;
  });
  return places;
}

}  // namespace

Stages::Holding::Holding(Stages& stages, List list) : stages_(stages) {
  stages.holders_.push_back(std::move(list));
}

Stages::Stages(Builder& builder, const std::vector<Dims>& input_shapes, const Past* past)
    : b_(builder),
      past_(past),
      model_inputs_(static_cast<int>(input_shapes.size())),
      next_port_(model_inputs_) {
  for (const Dims& shape : input_shapes) first_symbol_ += static_cast<int>(shape.size());
}

void Stages::end_stage(const std::vector<Value*>& wanted, HostFunction function) {
  require(may_end(), Status::kUnsupported, "a size that depends on data is not supported here");
  constexpr size_t kMostStages = 1024;  // each is lowered from the model's start
  require(passed_ + 1 < kMostStages, Status::kUnsupported,
          "a request of over {} stages is not supported", kMostStages);
  std::vector<Value*> values = wanted;
  for (const Holding::List& list : holders_) std::ranges::copy(list(), std::back_inserter(values));
  const auto read_count = static_cast<int>(wanted.size());
  // A view is made again rather than copied, and many may share what lies behind them.
  for (Value*& held : std::span(values).subspan(read_count)) {
    while (held != nullptr && held->from<View>() != nullptr) held = held->op->inputs[0];
  }

  if (passed_ == past_->ends.size()) {
    std::vector<int> carried = worth_carrying(values, read_count);
    for (int place = read_count; place-- > 0;) carried.insert(carried.begin(), place);
    std::vector<Value*> outputs;
    outputs.reserve(carried.size());
    for (const int place : carried) outputs.push_back(values[place]);
    // NOLINTNEXTLINE(hicpp-exception-baseclass): no handler of failures may see it
    throw Ended{StageEnd{carried, read_count, std::move(function)}, outputs};
  }

  const StageEnd& end = *past_->ends[passed_++];
  require(end.read_count == read_count, Status::kInternal, "a stage ended in two ways");
  for (const int place : end.carried) {
    Value* value = values.at(place);
    const int port = next_port_++;
    if (value->is_constant || product(value->shape) == 0) continue;
    // The old op may still be live for its other results, so it gets a spare in this one's place.
    Op* input = b_.graph.add(Input{port, value->dtype, value->shape}, {}, {value->type()});
    Value* spare = input->outputs[0];
    *std::ranges::find(value->op->outputs, value) = spare;
    spare->op = std::exchange(value->op, input);
    input->outputs = {value};
  }
}

Size Stages::next_symbol() {
  const int64_t size = past_->data_sizes.at(data_sizes_used_);
  const Size symbol = Size::symbol(first_symbol_ + static_cast<int>(data_sizes_used_++), size);
  // The builder takes a symbol's sign as guarded, as an input's dimensions are.
  return b_.guards.less(0, symbol) || !b_.guards.equal(symbol, 0) ? symbol : 0;
}

std::vector<Shape> Stages::read_back(const std::vector<Value*>& values) {
  constexpr int64_t kMostElements = 1 << 16;
  std::vector<Shape> elements;
  for (const Value* value : values) {
    const int64_t count = b_.guards.fix(product(value->shape));
    require(count <= kMostElements, Status::kUnsupported,
            "a shape depends on the values of a tensor with over {} elements", kMostElements);
    elements.emplace_back(count);
  }
  end_stage(values, nullptr);
  for (Shape& symbols : elements) std::ranges::generate(symbols, [&] { return next_symbol(); });
  return elements;
}

std::vector<Value*> Stages::call_host(const std::vector<Value*>& operands,
                                      const std::vector<HostResult>& results,
                                      HostFunction function) {
  end_stage(operands, std::move(function));
  std::vector<Value*> values;
  for (const HostResult& result : results) {
    Shape shape(result.rank);
    std::ranges::generate(shape, [&] { return next_symbol(); });
    values.push_back(b_.input(next_port_++, result.dtype, shape));
  }
  return values;
}

}  // namespace reprise
