#include "loaders/onnx/compose/forest.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "loaders/onnx/compose/tables.h"
#include "loaders/onnx/limits.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace {

using Names = std::initializer_list<std::string_view>;

/// A list of `count` numbers. One that `may_lack` is all zeros if it is left out.
template <class T = int64_t>
std::vector<T> column(const NodeReader& in, Names names, std::optional<size_t> count = {},
                      bool may_lack = false) {
  const std::optional<Tensor> given = optional_list(in, names);
  if (!given && may_lack) return std::vector<T>(count.value_or(0));
  std::vector<T> values(given ? given->count() : 0);
  expect(values.size() == count.value_or(values.size()) &&
             (!given || given->dtype() != DType::kString),
         "'{}' must have {} numbers", *names.begin(), count.value_or(values.size()));
  for (int64_t index = 0; T& value : values)
    value = kIsFloat<T> ? T(given->double_at(index++)) : T(given->integer_at(index++));
  return values;
}

int64_t number_among(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) - names.begin();
}

}  // namespace

Forest::Forest(const NodeReader& in, int64_t targets) : targets_(targets) {
  check_columns(targets);
  if (in.node.op_type == "TreeEnsemble") {
    read_by_position(in);
  } else {
    read_by_id(in);
  }
  check();
}

void Forest::add_branch(int64_t test, int64_t feature, double threshold, bool missing_is_true,
                        Link if_true, Link if_false) {
  expect(test >= 0 && test <= static_cast<int64_t>(Test::kMember), "a node has an unknown mode");
  expect(feature >= 0 && feature < INT32_MAX, "there is no feature {}", feature);
  features_ = std::max(features_, feature + 1);
  branches_.push_back({threshold, static_cast<int32_t>(feature), if_true, if_false,
                       static_cast<Test>(test), missing_is_true});
}

void Forest::read_by_position(const NodeReader& in) {
  const int64_t aggregate = in.integer("aggregate_function", 1);
  expect(aggregate >= 0 && aggregate <= 3, "there is no aggregate_function {}", aggregate);
  aggregate_ = static_cast<Aggregate>(aggregate);
  const Dims targets = column(in, {"leaf_targetids"});
  const auto weights = column<double>(in, {"leaf_weights"}, targets.size());
  for (size_t leaf = 0; leaf < targets.size(); ++leaf)
    leaves_.push_back({{targets[leaf], weights[leaf]}});

  const Dims tests = column(in, {"nodes_modes"});
  const size_t count = tests.size();
  const auto link = [&](int64_t index, bool is_leaf) {
    expect(static_cast<size_t>(index) < (is_leaf ? leaves_.size() : count), "there is no {} {}",
           is_leaf ? "leaf" : "node", index);
    return static_cast<Link>(is_leaf ? ~index : index);
  };
  const Dims features = column(in, {"nodes_featureids"}, count);
  auto splits = column<double>(in, {"nodes_splits"}, count);
  const Dims missing = column(in, {"nodes_missing_value_tracks_true"}, count, true);
  const Dims true_ids = column(in, {"nodes_truenodeids"}, count);
  const Dims true_leaves = column(in, {"nodes_trueleafs"}, count);
  const Dims false_ids = column(in, {"nodes_falsenodeids"}, count);
  const Dims false_leaves = column(in, {"nodes_falseleafs"}, count);
  // A NaN ends each set.
  const auto members = column<double>(in, {"membership_values"});
  auto next_set = members.begin();
  for (size_t node = 0; node < count; ++node) {
    if (tests[node] == static_cast<int64_t>(Test::kMember)) {
      expect(next_set != members.end(), "'membership_values' has too few sets");
      const auto end =
          std::find_if(next_set, members.end(), [](double x) { return std::isnan(x); });
      splits[node] = static_cast<double>(sets_.size());
      std::ranges::sort(sets_.emplace_back(next_set, end));
      next_set = end == members.end() ? end : end + 1;
    }
    add_branch(tests[node], features[node], splits[node], missing[node] != 0,
               link(true_ids[node], true_leaves[node] != 0),
               link(false_ids[node], false_leaves[node] != 0));
  }
  for (const int64_t root : column(in, {"tree_roots"})) roots_.push_back(link(root, false));
}

void Forest::read_by_id(const NodeReader& in) {
  const std::vector<std::string> aggregates{"AVERAGE", "SUM", "MIN", "MAX"};
  if (in.has("aggregate_function")) {
    aggregate_ = static_cast<Aggregate>(
        number_among(aggregates, in.choice("aggregate_function", aggregates)));
  }
  const auto modes = in.attribute<std::vector<std::string>>("nodes_modes");
  const size_t count = modes.size();
  const Dims trees = column(in, {"nodes_treeids"}, count);
  const Dims ids = column(in, {"nodes_nodeids"}, count);
  std::map<int64_t, std::unordered_map<int64_t, Link>> links;
  for (size_t node = 0, branches = 0; node < count; ++node) {
    const bool is_leaf = modes[node] == "LEAF";
    const auto link = static_cast<Link>(is_leaf ? ~leaves_.size() : branches++);
    if (is_leaf) leaves_.emplace_back();
    if (!links.contains(trees[node])) roots_.push_back(link);  // a tree starts with its root
    expect(links[trees[node]].emplace(ids[node], link).second, "tree {} has the node {} twice",
           trees[node], ids[node]);
  }
  const auto link = [&](int64_t tree, int64_t id) {
    const auto found = links[tree].find(id);
    expect(found != links[tree].end(), "tree {} has no node {}", tree, id);
    return found->second;
  };

  const std::vector<std::string> tests{"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                       "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const Dims features = column(in, {"nodes_featureids"}, count);
  const auto splits = column<double>(in, {"nodes_values_as_tensor", "nodes_values"}, count);
  const Dims missing = column(in, {"nodes_missing_value_tracks_true"}, count, true);
  const Dims true_ids = column(in, {"nodes_truenodeids"}, count);
  const Dims false_ids = column(in, {"nodes_falsenodeids"}, count);
  for (size_t node = 0; node < count; ++node) {
    if (modes[node] == "LEAF") continue;
    const int64_t test = number_among(tests, modes[node]);
    expect(test < std::ssize(tests), "there is no mode '{}'", modes[node]);
    add_branch(test, features[node], splits[node], missing[node] != 0,
               link(trees[node], true_ids[node]), link(trees[node], false_ids[node]));
  }

  const std::string kind = in.node.op_type.ends_with("Classifier") ? "class" : "target";
  const Dims targets = column(in, {kind + "_ids"});
  const Dims vote_trees = column(in, {kind + "_treeids"}, targets.size());
  const Dims vote_ids = column(in, {kind + "_nodeids"}, targets.size());
  const auto weights =
      column<double>(in, {kind + "_weights_as_tensor", kind + "_weights"}, targets.size());
  for (size_t vote = 0; vote < targets.size(); ++vote) {
    // Some converters also give weights to branches, where no path ends.
    if (const Link leaf = link(vote_trees[vote], vote_ids[vote]); leaf < 0)
      leaves_[~leaf].push_back({targets[vote], weights[vote]});
  }
}

void Forest::check() const {
  for (const std::vector<Vote>& votes : leaves_) {
    for (const Vote& vote : votes)
      expect(vote.target >= 0 && vote.target < targets_, "there is no target {}", vote.target);
  }
  // Branches with no parent are taken away, one by one. Only a cycle keeps any from going.
  std::vector<int> parents(branches_.size());
  for (const Branch& branch : branches_) {
    for (const Link child : {branch.if_true, branch.if_false}) {
      if (child >= 0) ++parents[child];
    }
  }
  std::vector<Link> gone;
  for (Link link = 0; link < std::ssize(parents); ++link) {
    if (parents[link] == 0) gone.push_back(link);
  }
  for (size_t next = 0; next < gone.size(); ++next) {
    for (const Link child : {branches_[gone[next]].if_true, branches_[gone[next]].if_false}) {
      if (child >= 0 && --parents[child] == 0) gone.push_back(child);
    }
  }
  expect(gone.size() == branches_.size(), "a tree has a cycle");
}

bool Forest::holds(const Branch& branch, double x) const {
  if (std::isnan(x)) return branch.missing_is_true || branch.test == Test::kNotEqual;
  switch (branch.test) {
    case Test::kLessEqual: return x <= branch.threshold;
    case Test::kLess: return x < branch.threshold;
    case Test::kGreaterEqual: return x >= branch.threshold;
    case Test::kGreater: return x > branch.threshold;
    case Test::kEqual: return x == branch.threshold;
    case Test::kNotEqual: return x != branch.threshold;
    case Test::kMember: break;
  }
  return std::ranges::binary_search(sets_[static_cast<size_t>(branch.threshold)], x);
}

void Forest::add_votes(Link root, const double* features, double* scores) const {
  Link link = root;
  while (link >= 0) {
    const Branch& branch = branches_[link];
    link = holds(branch, features[branch.feature]) ? branch.if_true : branch.if_false;
  }
  for (const auto& [target, weight] : leaves_[~link]) {
    double& score = scores[target];
    score = aggregate_ == Aggregate::kMin   ? std::fmin(score, weight)
            : aggregate_ == Aggregate::kMax ? std::fmax(score, weight)
                                            : score + weight;
  }
}

Tensor Forest::scores(const Tensor& features) const {
  const int64_t rows = features.shape()[0];
  const int64_t width = features.shape()[1];
  require(width >= features_, Status::kBadRequest, "there are {} features, but the trees read {}",
          width, features_);
  const bool is_extreme = aggregate_ == Aggregate::kMin || aggregate_ == Aggregate::kMax;
  const double divisor = aggregate_ == Aggregate::kAverage ? static_cast<double>(roots_.size()) : 1;
  Tensor result(DType::kFloat64, {rows, targets_});
  // A block of rows goes through one tree at a time, which then stays in the cache.
  constexpr int64_t kBlock = 64;
  parallel_for((rows + kBlock - 1) / kBlock, 1, [&](int64_t first_block, int64_t end_block) {
    for (int64_t first = first_block * kBlock; first < end_block * kBlock; first += kBlock) {
      const int64_t count = std::min(kBlock, rows - first);
      std::vector<double> x(count * width);
      for (int64_t at = first * width; double& feature : x) feature = features.double_at(at++);
      const std::span scores(result.data_as<double>() + first * targets_, count * targets_);
      std::ranges::fill(scores, is_extreme ? NAN : 0);  // which fmin and fmax pass over
      for (const Link root : roots_) {
        for (int64_t row = 0; row < count; ++row)
          add_votes(root, x.data() + row * width, &scores[row * targets_]);
      }
      for (double& score : scores) score = is_extreme && std::isnan(score) ? 0 : score / divisor;
    }
  });
  return result;
}

}  // namespace reprise
