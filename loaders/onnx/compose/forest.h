#pragma once

#include "loaders/onnx/node_reader.h"

namespace reprise {

/// The decision trees of a TreeEnsemble, TreeEnsembleClassifier or TreeEnsembleRegressor.
class Forest {
 public:
  /// Fails with kInvalidModel unless every path ends at a leaf that votes within `targets`.
  Forest(const NodeReader& in, int64_t targets);

  /// From [rows, features] of any numeric dtype to the aggregated votes, as float64
  /// [rows, targets]. Thread-safe.
  Tensor scores(const Tensor& features) const;

 private:
  // Both are in the order of TreeEnsemble's numbers.
  enum class Test : uint8_t {
    kLessEqual,
    kLess,
    kGreaterEqual,
    kGreater,
    kEqual,
    kNotEqual,
    kMember
  };
  enum class Aggregate { kAverage, kSum, kMin, kMax };

  /// A branch's number, or the complement of a leaf's.
  using Link = int32_t;
  struct Branch {
    double threshold;  // for kMember, the number of its set
    int32_t feature;
    Link if_true, if_false;
    Test test;
    bool missing_is_true;
  };
  struct Vote {
    int64_t target;
    double weight;
  };

  void read_by_position(const NodeReader& in);
  void read_by_id(const NodeReader& in);
  void add_branch(int64_t test, int64_t feature, double threshold, bool missing_is_true,
                  Link if_true, Link if_false);
  void check() const;
  bool holds(const Branch& branch, double x) const;
  void add_votes(Link root, const double* features, double* scores) const;

  int64_t targets_, features_ = 0;
  Aggregate aggregate_ = Aggregate::kSum;
  std::vector<Link> roots_;
  std::vector<Branch> branches_;
  std::vector<std::vector<Vote>> leaves_;
  std::vector<std::vector<double>> sets_;  // each sorted
};

}  // namespace reprise
