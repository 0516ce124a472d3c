#include "ops/primitives/custom/operator.h"

#include "runtime/support/error.h"

namespace reprise {
namespace {

std::mutex mutex;

std::map<std::string, CustomOperator>& operators() {
  static auto& all = *new std::map<std::string, CustomOperator>;  // outlives static models
  return all;
}

}  // namespace

void register_custom_operator(CustomOperator definition) {
  const std::string name = definition.name;
  const std::scoped_lock lock(mutex);
  require(operators().emplace(name, std::move(definition)).second, Status::kInvalidArgument,
          "the operator {} is already registered", name);
}

const CustomOperator* find_custom_operator(const std::string& name) {
  const std::scoped_lock lock(mutex);
  const auto found = operators().find(name);
  return found == operators().end() ? nullptr : &found->second;
}

}  // namespace reprise
