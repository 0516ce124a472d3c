#include "loaders/onnx/expert_loop.h"

#include <algorithm>
#include <cstring>

#include "loaders/onnx/compose/elements.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

void need(bool condition) {
  require(condition, Status::kUnsupported, "the nodes are no loop over like experts");
}

bool is_zeros(Value* value) {
  const Op& op = *behind_views(value)->op;
  if (const auto* map = op.as<Map>()) return to_expr(map->formula, op.inputs).as_literal() == 0;
  const auto* weight = op.as<Weight>();
  if (weight == nullptr) return false;
  const Tensor tensor = weight->constant->make();
  return std::count(tensor.data(), tensor.data() + tensor.bytes(), std::byte()) == tensor.bytes();
}

/// [experts, N, K]. A concatenation would pass over the weights many times.
Value* stacked(Builder& b, const std::vector<Value*>& weights) {
  const bool is_transposed = !same_elements(weights[0], behind_views(weights[0]));
  std::vector<ConstantPtr> parts;
  std::string recipe = "stack";
  for (Value* matrix : weights) {
    Value* stored = behind_views(matrix);
    need(stored->from<Weight>() != nullptr && stored->rank() == 2 &&
         same_elements(matrix, is_transposed ? b.transpose(stored, {1, 0}) : stored));
    recipe += text(" {}", parts.emplace_back(stored->from<Weight>()->constant)->id);
  }
  const Dims shape{std::ssize(parts), parts[0]->shape[0], parts[0]->shape[1]};
  const auto make = [parts, shape] {
    Tensor all(parts[0]->dtype, shape);
    for (std::byte* to = all.data(); const ConstantPtr& part : parts) {
      std::memcpy(to, part->make().data(), part->bytes());
      to += part->bytes();
    }
    return all;
  };
  Value* all =
      b.add(Weight{b.graph.constants.of_recipe(recipe, parts[0]->dtype, shape, make)}, {})[0];
  if (!is_transposed) return all;
  all = b.transpose(all, {0, 2, 1});
  return b.materialise(all->shape, all);
}

}  // namespace

bool may_loop_over_experts(const OnnxGraph& graph, int one_hot) {
  const auto nodes = std::span(graph.nodes);
  const auto chooses = [&](const Node& node) {
    return node.op_type == "TopK" && node.outputs.back() == nodes[one_hot].inputs.at(0);
  };
  const auto next = std::ranges::find_if(nodes.subspan(one_hot + 1), [](const Node& node) {
    return node.op_type == "NonZero" || node.op_type == "OneHot";
  });
  return next != nodes.end() && next->op_type == "NonZero" &&
         std::ranges::any_of(nodes.first(one_hot), chooses);
}

Value* ExpertLoop::lower(const Import& in) {
  const std::string type = in.node.operator_name();
  if (type == "OneHot") return begin(in);
  if (type == "NonZero") return find_tokens(in.b, in.input(0));
  if (type == "ScatterElements") return scatter(in);
  // Only a NonZero may read it in the end, to which the dtype is nothing.
  if (type == "Cast" && behind_views(in.input(0)) == one_hot_) return in.input(0);
  for (size_t side = 0; type == "Add" && side < 2; ++side) {
    if (std::ranges::count(experts_, in.input(side), &Expert::scattered) > 0)
      return add_to_sum(in.b, in.input(1 - side), in.input(side));
  }
  return nullptr;
}

// A token's choices are distinct and in range, since a TopK made them.
Value* ExpertLoop::begin(const Import& in) {
  need(!rows_ && in.axis(3, -1) == 2 && in.evaluator.try_sizes(in.input(2)) == Shape{0, 1});
  chosen_ = in.input_of_rank(0, 2);
  const Op& top_k = *behind_views(chosen_)->op;
  const Size count = in.size(1);
  need(count.is_constant() &&
       same_elements(chosen_, in.b.reshape(top_k.outputs[0], chosen_->shape)) &&
       top_k.inputs.size() == 1 && top_k.inputs[0]->shape == Shape{chosen_->dim(0), count} &&
       chosen_->dim(1).is_constant());
  experts_.resize(count.hint());
  rows_.emplace(in.b, in.b.fill(chosen_->shape, literal(1, DType::kBool)));
  const Shape shape{chosen_->dim(0), chosen_->dim(1), count};
  return one_hot_ = MaskedRows::stand_in(in.b, {in.input(2)->dtype, shape});
}

Value* ExpertLoop::find_tokens(Builder& b, Value* mask) {
  const int64_t number = trace(mask).offset.hint();
  need(number >= 0 && number < std::ssize(experts_) && experts_[number].coordinates == nullptr);
  Value* by_token = b.squeeze(b.slice(one_hot_, 2, number, 1), 2);
  const int axis = same_elements(mask, by_token) ? 0 : 1;
  need(token_axis_.value_or(axis) == axis && same_elements(mask, b.move_axis(by_token, 0, axis)));
  token_axis_ = axis;
  const Expr coordinate =
      select(equals(position(2), integer_literal(axis)), position(0), position(1));
  Value* coordinates = rows_->pick(b.map({chosen_->dim(0), chosen_->dim(1), 2}, coordinate));
  return b.transpose(experts_[number].coordinates = coordinates, {1, 0});
}

Value* ExpertLoop::scatter(const Import& in) {
  Builder& b = in.b;
  Value *data = in.input_of_rank(0, 2), *indices = in.input(1), *results = in.input(2);
  const auto expert = std::ranges::find(experts_, behind_views(indices), &Expert::coordinates);
  need(expert != experts_.end() && expert->results == nullptr && in.axis(2, 0) == 0 &&
       results->dtype == data->dtype && is_float(data->dtype) &&
       b.guards.equal(data->dim(0), chosen_->dim(0)) &&
       b.guards.equal(results->shape, {rows_->count(), data->dim(1)}));
  Value* tokens = b.slice(expert->coordinates, 1, token_axis_.value_or(0), 1);
  need(same_elements(indices, b.broadcast(tokens, results->shape)));
  expert->results = results;
  expert->scattered = MaskedRows::stand_in(b, data->type());
  const auto reduction = in.attribute<std::string>("reduction", "none");
  if (reduction == "add") return add_to_sum(b, data, expert->scattered);
  need(reduction == "none" && is_zeros(data));
  return expert->scattered;
}

Value* ExpertLoop::add_to_sum(Builder& b, Value* sum, Value* scattered) {
  if (summed_++ == 0) start_ = sum_ = sum;
  need(sum == sum_ && sum->dtype == scattered->dtype &&
       b.guards.equal(sum->shape, scattered->shape));
  std::ranges::find(experts_, scattered, &Expert::scattered)->scattered = nullptr;
  return sum_ = summed_ < experts_.size() ? MaskedRows::stand_in(b, sum->type()) : all_experts(b);
}

bool ExpertLoop::computes_alike(size_t expert, const Value* value, const Value* model) {
  if (const auto [known, is_new] = alike_.try_emplace(value, model); !is_new)
    return known->second == model;
  if (std::min(value->id, model->id) < one_hot_->id) return value == model;
  const Op &op = *value->op, &other = *model->op;
  if (op.as<Input>() != nullptr)
    return value == experts_[expert].coordinates && model == experts_[0].coordinates;
  if (op.outputs.size() != 1 || op.inputs.size() != other.inputs.size() ||
      value->shape != model->shape || value->dtype != model->dtype ||
      to_string(op.attributes) != to_string(other.attributes))
    return false;
  for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
    if (slot == 1 && op.as<Gemm>() != nullptr && mentions(value->dim(0), rows_->symbol())) {
      std::vector<Value*>& weights = weights_[&other];
      if (weights.size() != expert) return false;
      weights.push_back(op.inputs[1]);
    } else if (!computes_alike(expert, op.inputs[slot], other.inputs[slot])) {
      return false;
    }
  }
  return true;
}

Value* ExpertLoop::all_experts(Builder& b) {
  for (size_t expert = 0; expert < experts_.size(); ++expert) {
    alike_.clear();
    need(computes_alike(expert, experts_[expert].results, experts_[0].results));
  }
  const auto grouped = [&](const Op& op, const std::vector<Value*>& operands) -> Value* {
    if (op.as<Gemm>() == nullptr) return nullptr;
    need(op.as<Gemm>()->epilogue.is_identity() && weights_[&op].size() == experts_.size());
    Value* weights = stacked(b, weights_[&op]);
    std::vector inputs{operands[0], b.reshape(chosen_, {product(chosen_->shape)})};
    const Formula formula = to_formula(lookup(weights, positions(3)), inputs);
    return b.add(GroupedGemm{weights->shape, formula}, inputs)[0];
  };
  const Size& choices = chosen_->dim(1);
  Value* results = b.reshape(rows_->for_all(experts_[0].results, grouped),
                             {start_->dim(0), choices, start_->dim(1)});
  Value* sum = fold_taps(b, Folding::kSum, start_->shape, choices.hint(), [&](const Expr& tap) {
    return widened(lookup(results, {position(0), tap, position(1)}));
  });
  return b.map(cast(widened(start_) + sum, start_->dtype));
}

void ExpertLoop::finish(std::span<Value* const> live) const {
  rows_->require_independent(live);
  for (const Op* op : ops_behind(live, [&](const Value* v) { return v->id < one_hot_->id; }))
    need(op->as<Input>() == nullptr);
}

}  // namespace reprise
