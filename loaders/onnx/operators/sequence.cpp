// Sequences whose length is known while the model is lowered.
#include <numeric>

#include "loaders/onnx/operator_table.h"
#include "ops/ir/stages.h"
#include "ops/primitives/control/regions.h"

namespace reprise {
namespace {

/// The position that the input `index` names. One past the end is allowed for an insertion.
int64_t place(Import& in, size_t index, bool inserts) {
  const auto length = std::ssize(in.sequence->items);
  const int64_t end = inserts ? length + 1 : length;
  const int64_t given = in.has_input(index) ? in.guards.fix(in.size(index)) : end - 1;
  require(given >= -length && given < end, Status::kBadRequest,
          "the position {} is out of range for a sequence of {}", given, length);
  return given < 0 ? given + length : given;
}

Results construct(Import& in) {
  Sequence sequence;
  for (size_t index = 0; index < in.inputs.size(); ++index)
    sequence.items.push_back(in.input(index));
  return sequence;
}

Results element_at(Import& in) { return in.sequence->items[place(in, 1, false)]; }

Results length(Import& in) { return in.b.sizes({std::ssize(in.sequence->items)}, {}); }

Results insert(Import& in) {
  const int64_t position = place(in, 2, true);
  Sequence sequence = in.take_sequence();
  sequence.items.insert(sequence.items.begin() + position, in.input(1));
  return sequence;
}

Results erase(Import& in) {
  const int64_t position = place(in, 1, false);
  Sequence sequence = in.take_sequence();
  sequence.items.erase(sequence.items.begin() + position);
  return sequence;
}

Results split_to_sequence(Import& in) {
  constexpr int64_t kMostParts = 1 << 16;
  Value* x = in.input(0);
  const int axis = in.axis(x->rank(), 0);
  const Size size = x->dim(axis);
  Shape lengths;
  // A list of one length is valid only where it means the same as that length alone.
  const bool is_one_length = !in.has_input(1) || in.input(1)->rank() == 0 ||
                             (in.sizes(1).size() == 1 && in.guards.less(0, size));
  if (!is_one_length) {
    lengths = in.sizes(1);
    require(in.guards.equal(std::accumulate(lengths.begin(), lengths.end(), Size()), size),
            Status::kBadRequest, "the lengths {} do not add up to {}", hints(lengths), size.hint());
  } else {
    const Size each = in.has_input(1) ? in.size(1) : 1;
    require(in.guards.less(0, each), Status::kBadRequest, "a part's length must be positive");
    const int64_t count = in.guards.fix(floor_div(size + each - 1, each));
    require(count <= kMostParts, Status::kUnsupported,
            "a sequence of over {} tensors is not supported", kMostParts);
    lengths.assign(count, each);
    if (count > 0) lengths.back() = size - each * (count - 1);
  }
  const bool drops_axis = !in.has_input(1) && !in.flag("keepdims", true);
  Sequence parts;
  Size start;
  for (const Size& part_length : lengths) {
    Value* part = in.b.slice(x, axis, start, part_length);
    parts.items.push_back(drops_axis ? in.b.squeeze(part, axis) : part);
    start += part_length;
  }
  return parts;
}

Results concat_from_sequence(Import& in) {
  std::vector<Value*> parts = in.sequence->items;
  require(!parts.empty(), Status::kBadRequest, "the sequence is empty");
  const bool stacks = in.flag("new_axis");
  const int rank = parts[0]->rank();
  const int axis = checked_axis(in.integer("axis"), stacks ? rank + 1 : rank);
  for (Value*& part : parts) {
    expect(part->rank() == rank, "the tensors have the ranks {} and {}", rank, part->rank());
    if (stacks) part = in.b.unsqueeze(part, axis);
  }
  return in.b.concat(parts, axis);
}

/// The body is lowered once for each item.
Results map_items(Import& in) {
  const auto body = in.attribute<Subgraph>("body");
  std::vector<Binding> results(body->outputs.size(), Sequence{});
  const Stages::Holding holding(in.evaluator.stages, [&] { return tensors_in(results); });
  for (size_t item = 0; item < in.sequence->items.size(); ++item) {
    std::vector<Value*> arguments{in.sequence->items[item]};
    for (const Binding& bound : std::span(in.bindings).subspan(1)) {
      const auto* other = std::get_if<Sequence>(&bound);
      require(other == nullptr || other->items.size() == in.sequence->items.size(),
              Status::kBadRequest, "the sequences differ in length");
      arguments.push_back(other != nullptr ? other->items[item] : in.input(arguments.size()));
    }
    const Iteration iteration(in.b, in.b.sizes({static_cast<int64_t>(item)}, {}));
    for (size_t output = 0; Value* result : in.lower_subgraph(*body, arguments))
      std::get<Sequence>(results[output++]).items.push_back(result);
  }
  return results;
}

}  // namespace

OperatorTable sequence_operators() {
  constexpr FirstInput kSequence = FirstInput::kSequence;
  return {
      {"ConcatFromSequence", 11, 1, 1, concat_from_sequence, nullptr, kSequence},
      {"SequenceAt", 11, 2, 2, element_at, nullptr, kSequence},
      {"SequenceConstruct", 11, 1, kAnyCount, construct},
      {"SequenceEmpty", 11, 0, 0, [](Import&) -> Results { return Sequence{}; }},
      {"SequenceErase", 11, 1, 2, erase, nullptr, kSequence},
      {"SequenceInsert", 11, 2, 3, insert, nullptr, kSequence},
      {"SequenceLength", 11, 1, 1, length, nullptr, kSequence},
      {"SequenceMap", 17, 1, kAnyCount, map_items, nullptr, kSequence},
      {"SplitToSequence", 11, 1, 2, split_to_sequence},
  };
}

}  // namespace reprise
