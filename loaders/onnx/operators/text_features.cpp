// From tokens to numbers, on the host.
#include <algorithm>
#include <bit>
#include <cstring>

#include "loaders/onnx/compose/host.h"
#include "loaders/onnx/compose/tables.h"
#include "loaders/onnx/limits.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// TfIdfVectorizer's pool of n-grams, as a trie over the numbers of their tokens.
class NgramCounter {
 public:
  explicit NgramCounter(const NodeReader& in)
      : pool_(list(in, {"pool_strings", "pool_int64s"})),
        tokens_(pool_),
        shortest_(in.positive("min_gram_length")),
        longest_(in.positive("max_gram_length")),
        most_skips_(in.integer("max_skip_count")) {
    expect(most_skips_ >= 0, "'max_skip_count' must not be negative");
    const auto columns = in.attribute<Dims>("ngram_indexes");
    expect(
        !columns.empty() && std::ranges::min(columns) >= 0 && std::ranges::max(columns) < INT32_MAX,
        "'ngram_indexes' must be positions in the output");
    width_ = std::ranges::max(columns) + 1;
    check_columns(width_);
    auto starts = in.attribute<Dims>("ngram_counts");
    starts.push_back(pool_.count());
    expect(starts[0] >= 0 && std::ranges::is_sorted(starts),
           "'ngram_counts' must be rising positions in the pool");
    size_t added = 0;
    for (int64_t length = 1; length < std::ssize(starts); ++length) {
      expect((starts[length] - starts[length - 1]) % length == 0,
             "the pool's {}-grams end in the middle of one", length);
      for (int64_t at = starts[length - 1]; at < starts[length]; at += length) {
        expect(added < columns.size(), "the pool has more n-grams than 'ngram_indexes'");
        add(at, length, columns[added++]);
      }
    }
  }

  int64_t width() const { return width_; }
  bool takes_strings() const { return pool_.dtype() == DType::kString; }

  /// From [rows, tokens] to [rows, width].
  std::vector<Tensor> operator()(const std::vector<Tensor>& operands) const {
    const Tensor& x = operands[0];
    const Tensor counts(DType::kFloat32, {x.shape()[0], width_});
    std::fill_n(counts.data_as<float>(), counts.count(), 0.0F);
    Dims row(x.shape()[1]);
    for (int64_t number = 0, at = 0; number < x.shape()[0]; ++number) {
      for (int64_t& token : row) token = tokens_.number_of(x, at++);
      count(row, counts.data_as<float>() + number * width_);
    }
    return {counts};
  }

 private:
  static constexpr int64_t kNoColumn = -1;

  void add(int64_t first, int64_t length, int64_t column) {
    int64_t node = 0;
    for (int64_t at = first; at < first + length; ++at) {
      const auto [child, is_new] =
          children_.try_emplace({node, tokens_.number_of(pool_, at)}, std::ssize(columns_));
      if (is_new) columns_.push_back(kNoColumn);
      node = child->second;
    }
    columns_[node] = column;
  }

  void count(const Dims& row, float* counts) const {
    const auto size = std::ssize(row);
    for (int64_t skip = 0; skip <= std::min(most_skips_, size); ++skip) {
      // A single token is the same whatever is skipped, and counts once.
      const int64_t shortest = skip == 0 ? shortest_ : std::max<int64_t>(shortest_, 2);
      for (int64_t first = 0; first < size; ++first) {
        int64_t node = 0;
        for (int64_t length = 1, at = first; length <= longest_ && at < size;
             ++length, at += skip + 1) {
          const auto child = children_.find({node, row[at]});
          if (child == children_.end()) break;
          node = child->second;
          if (length >= shortest && columns_[node] != kNoColumn) ++counts[columns_[node]];
        }
      }
    }
  }

  Tensor pool_;
  Vocabulary tokens_;
  int64_t shortest_, longest_, most_skips_, width_;
  std::map<std::pair<int64_t, int64_t>, int64_t> children_;  // by node and token
  Dims columns_{kNoColumn};                                  // by node; the root is the first
};

Results tf_idf(Import& in) {
  Value* x = in.input(0);
  expect(x->rank() == 1 || x->rank() == 2, "the input must have rank 1 or 2, not {}", x->rank());
  const NgramCounter counter(in);
  expect(counter.takes_strings() ? x->dtype == DType::kString : is_integer(x->dtype),
         "the pool does not hold {}", x->dtype);
  Value* rows = x->rank() == 1 ? in.b.unsqueeze(x, 0) : x;
  Value* counts =
      on_host(in, {rows}, {{DType::kFloat32, {rows->dim(0), counter.width()}}}, counter)[0];
  Expr y = x->rank() == 1 ? in.b.squeeze(counts, 0) : counts;
  const std::string mode = in.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = minimum(y, 1.0);
  if (mode == "TF" || !optional_list(in, {"weights"})) return y;
  return y * list_constant(in, "weights", DType::kFloat32);
}

/// Austin Appleby's MurmurHash3_x86_32.
uint32_t murmur_hash(std::string_view bytes, uint32_t hash) {
  for (size_t at = 0; at < bytes.size(); at += 4) {
    const std::string_view part = bytes.substr(at, 4);
    uint32_t word = 0;
    std::memcpy(&word, part.data(), part.size());
    hash ^= std::rotl(word * 0xcc9e2d51, 15) * 0x1b873593;
    if (part.size() == 4) hash = std::rotl(hash, 13) * 5 + 0xe6546b64;
  }
  hash ^= static_cast<uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85ebca6b;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35;
  return hash ^ hash >> 16;
}

Results hash_each(Import& in) {
  const DType dtype = in.flag("positive", true) ? DType::kUInt32 : DType::kInt32;
  const auto seed = static_cast<uint32_t>(in.integer("seed", 0));
  return each_on_host(in, in.input(0), dtype, [=](const Tensor& x) {
    Tensor hashes(dtype, x.shape());
    const int64_t width = size_of(x.dtype());
    for (int64_t index = 0, count = x.count(); index < count; ++index) {
      const std::string_view bytes =
          x.dtype() == DType::kString ? x.string_at(index)
                                      : std::string_view(x.data_as<char>() + index * width, width);
      hashes.data_as<uint32_t>()[index] = murmur_hash(bytes, seed);
    }
    return hashes;
  });
}

}  // namespace

OperatorTable text_feature_operators() {
  return {
      {"TfIdfVectorizer", 9, 1, 1, tf_idf},
      {"com.microsoft.MurmurHash3", 1, 1, 1, hash_each},
  };
}

}  // namespace reprise
