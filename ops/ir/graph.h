#pragma once

#include <deque>

#include "ops/ir/attributes.h"
#include "ops/ir/guards.h"

namespace reprise {

struct Op;

struct Type {
  DType dtype;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  /// Counts a negative axis from the end.
  const Size& dim(int axis) const { return shape.at(axis < 0 ? axis + rank() : axis); }
};

/// One result of an op.
struct Value : Type {
  Op* op;
  int id;
  /// It has one shape and one value for all requests.
  bool is_constant = false;
  /// By live ops and the graph's outputs. Kept exact while a pass runs, and only then.
  int uses = 0;

  const Type& type() const { return *this; }
  /// The attributes of its op, if that is a T.
  template <class T>
  const T* from() const;
};

struct Op {
  Attributes attributes;
  std::vector<Value*> inputs, outputs;
  /// The nodes of the file that it covers.
  std::vector<int> nodes;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&attributes);
  }
  /// Sets is_constant on the results, from the inputs.
  void update_constness();
};

template <class T>
const T* Value::from() const {
  return op->as<T>();
}

/// The op list. It owns every op ever made; the live ones are those that the outputs depend on.
class Graph {
 public:
  explicit Graph(ConstantPool& pool) : constants(pool) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Op* add(Attributes attributes, std::vector<Value*> inputs, const std::vector<Type>& results);
  std::vector<Op*> live_ops() const;
  /// Respells every size with what the guards now know, so that equal sizes look equal.
  void simplify_sizes();
  /// Checks each live op against its schema. Fails with kInternal.
  void verify();
  /// For a choice that decides the speed, and perhaps the last bits: the size's hint.
  int64_t typical(const Size& size) const;

  ConstantPool& constants;
  Guards guards;
  std::vector<Value*> outputs;
  /// Such choices then do not depend on the request that happens to be lowered.
  bool ignores_hints = false;

 private:
  std::deque<Op> ops_;
  std::deque<Value> values_;
};

/// The ops that `roots` depend on, each after those that it reads. The walk does not enter values
/// for which `stop` holds.
std::vector<Op*> ops_behind(std::span<Value* const> roots,
                            const std::function<bool(const Value*)>& stop = {});

/// Equal for ops that compute the same thing.
std::string signature(const Op& op);
std::string to_string(const Type& type);
std::string to_string(const Graph& graph);

}  // namespace reprise
