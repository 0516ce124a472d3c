// Einsum, as GEMMs of two operands at a time.
#include <algorithm>
#include <cctype>

#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// A letter, or for the axes of an ellipsis, their place counted from its end: -1, -2 and so on.
using Labels = std::vector<int>;
constexpr std::string_view kEllipsis = "...";

struct Factor {
  Value* value;
  Labels labels;
};

bool holds(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

int place_of(const Labels& labels, int label) {
  return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
}

Labels joined(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Labels parse_term(std::string_view term, int64_t ellipsis_rank) {
  const size_t dots = term.find(kEllipsis);
  Labels labels;
  for (size_t at = 0; at < term.size(); ++at) {
    if (at == dots) {
      for (auto axis = static_cast<int>(-ellipsis_rank); axis < 0; ++axis) labels.push_back(axis);
      at += kEllipsis.size() - 1;
    } else {
      expect(std::isalpha(static_cast<unsigned char>(term[at])) != 0,
             "the term '{}' may hold only letters and one ellipsis", term);
      labels.push_back(term[at]);
    }
  }
  return labels;
}

class Einsum {
 public:
  explicit Einsum(Import& in) : in_(in), b_(in.b) {
    auto equation = in.attribute<std::string>("equation");
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    const Labels all = read_operands(std::string_view(equation).substr(0, arrow));
    if (arrow == std::string::npos) {
      for (const auto& [label, size] : sizes_) {
        if (label < 0 || std::ranges::count(all, label) == 1) output_.push_back(label);
      }
      return;
    }
    const auto ellipsis_rank =
        std::ranges::count_if(sizes_, [](const auto& entry) { return entry.first < 0; });
    output_ = parse_term(equation.substr(arrow + 2), ellipsis_rank);
    for (const int label : output_) {
      expect(sizes_.contains(label) && std::ranges::count(output_, label) == 1,
             "the output's '{}' must come once, and be in an operand", static_cast<char>(label));
    }
  }

  Value* lower() {
    for (Factor& factor : factors_) factor = without_repeats(factor);
    while (factors_.size() > 1) {
      const auto [i, j] = cheapest_pair();
      const Labels needed = needed_besides(i, j);
      factors_[i] = multiplied(summed(factors_[i], joined(needed, factors_[j].labels)),
                               summed(factors_[j], joined(needed, factors_[i].labels)), needed);
      factors_.erase(factors_.begin() + j);
    }
    return arranged(summed(factors_[0], output_), output_);
  }

 private:
  /// Gives the labels of all the operands.
  Labels read_operands(std::string_view terms) {
    const auto count = std::ranges::count(terms, ',') + 1;
    expect(count == std::ssize(in_.inputs), "the equation has {} operands, but there are {} inputs",
           count, in_.inputs.size());
    Labels all;
    for (int64_t index = 0; index < count; ++index) {
      const std::string_view term = terms.substr(0, terms.find(','));
      terms.remove_prefix(std::min(term.size() + 1, terms.size()));
      Value* x = in_.input(index);
      const Labels labels = parse_term(term, x->rank() - std::ssize(term) + std::ssize(kEllipsis));
      expect(std::ssize(labels) == x->rank(), "the term '{}' does not suit an operand of rank {}",
             term, x->rank());
      for (int axis = 0; axis < x->rank(); ++axis) {
        Size& size = sizes_.try_emplace(labels[axis], 1).first->second;
        size = b_.broadcast_shape({size}, {x->dim(axis)})[0];
      }
      factors_.push_back({x, labels});
      all = joined(all, labels);
    }
    return all;
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  /// Broadcasts axes of size 1, and takes the diagonal where a label comes twice.
  Factor without_repeats(const Factor& factor) const {
    Value* x = b_.broadcast(factor.value, shape_of(factor.labels));
    Labels distinct;
    std::vector<Expr> at;
    for (const int label : factor.labels) {
      if (!holds(distinct, label)) distinct.push_back(label);
      at.push_back(position(place_of(distinct, label)));
    }
    return {distinct == factor.labels ? x : b_.map(shape_of(distinct), lookup(x, at)), distinct};
  }

  Labels needed_besides(int i, int j) const {
    Labels needed = output_;
    for (int other = 0; other < std::ssize(factors_); ++other) {
      if (other != i && other != j) needed = joined(needed, factors_[other].labels);
    }
    return needed;
  }

  /// The two factors with the smallest product. Any order is right, so this needs no guard.
  std::pair<int, int> cheapest_pair() const {
    std::optional<std::pair<double, std::pair<int, int>>> best;
    for (int i = 0; i < std::ssize(factors_); ++i) {
      for (int j = i + 1; j < std::ssize(factors_); ++j) {
        const Labels own = joined(factors_[i].labels, factors_[j].labels);
        const Labels needed = needed_besides(i, j);
        double elements = 1;
        for (const auto& [label, size] : sizes_) {
          if (holds(own, label) && holds(needed, label))
            elements *= static_cast<double>(size.hint());
        }
        if (!best || elements < best->first) best = {elements, {i, j}};
      }
    }
    return best.value().second;
  }

  Factor summed(const Factor& factor, const Labels& needed) const {
    Labels kept;
    std::vector<int> axes;
    for (const int label : factor.labels) {
      if (holds(needed, label)) {
        kept.push_back(label);
      } else {
        axes.push_back(place_of(factor.labels, label));
      }
    }
    return axes.empty() ? factor
                        : Factor{b_.reduce({Folding::kSum}, factor.value, axes, false), kept};
  }

  Value* arranged(const Factor& factor, const Labels& order) const {
    std::vector<int> axes;
    for (const int label : order) axes.push_back(place_of(factor.labels, label));
    return b_.transpose(factor.value, axes);
  }

  Factor multiplied(const Factor& left, const Factor& right, const Labels& needed) const {
    Labels batch;
    Labels rows;
    Labels inner;
    for (const int label : left.labels)
      (!holds(right.labels, label) ? rows : holds(needed, label) ? batch : inner).push_back(label);
    Labels columns = right.labels;
    std::erase_if(columns, [&](int label) { return holds(left.labels, label); });
    const auto matrices = [&](const Factor& factor, const Labels& down, const Labels& across) {
      Shape shape = shape_of(batch);
      shape.insert(shape.end(), {product(shape_of(down)), product(shape_of(across))});
      return b_.reshape(arranged(factor, joined(joined(batch, down), across)), shape);
    };
    Value* x = matrices(left, rows, inner);
    Value* y = matrices(right, inner, columns);
    const Labels labels = joined(joined(batch, rows), columns);
    Value* result = inner.empty() ? b_.map(Expr(x) * y) : b_.matmul(x, y);
    return {b_.reshape(result, shape_of(labels)), labels};
  }

  Import& in_;
  Builder& b_;
  std::vector<Factor> factors_;
  std::map<int, Size> sizes_;
  Labels output_;
};

}  // namespace

OperatorTable einsum_operators() {
  constexpr int kMostOperands = 64;
  return {
      {"Einsum", 12, 1, kMostOperands, [](Import& in) -> Results { return Einsum(in).lower(); }}};
}

}  // namespace reprise
