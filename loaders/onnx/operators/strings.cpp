// Operators that read the characters of strings. They run on the host.
#include <algorithm>
#include <set>

#include "loaders/onnx/compose/host.h"
#include "loaders/onnx/compose/pattern.h"
#include "loaders/onnx/compose/strings.h"
#include "loaders/onnx/operator_table.h"
#include "runtime/support/unicode.h"

namespace reprise {
namespace {

using Strings = std::vector<std::string>;
using Pieces = std::vector<std::string_view>;
using Splitter = std::function<Pieces(std::string_view)>;

Value* string_input(const Import& in) {
  expect(in[0].dtype() == DType::kString, "the input must hold strings, not {}", in[0].dtype());
  return in.input(0);
}

std::string_view checked_utf8(std::string_view string) {
  from_utf8(string);
  return string;
}

Results concatenate(Import& in) {
  const std::vector<Value*> operands = paired_strings(in, in.input(0), in.input(1));
  return on_host(in, operands, {{DType::kString, operands[0]->shape}},
                 [](const std::vector<Tensor>& x) {
                   Strings joined(x[0].count());
                   for (int64_t index = 0; index < std::ssize(joined); ++index)
                     joined[index].append(x[0].string_at(index)).append(x[1].string_at(index));
                   return std::vector{Tensor::from_strings(x[0].shape(), std::move(joined))};
                 });
}

Pattern pattern_of(const NodeReader& in) {
  return Pattern(in.attribute<std::string>("pattern", ""));
}

Results full_match(Import& in) {
  return each_on_host(in, string_input(in), DType::kBool,
                      [pattern = pattern_of(in)](const Tensor& strings) {
                        Tensor matches(DType::kBool, strings.shape());
                        for (int64_t index = 0, count = strings.count(); index < count; ++index) {
                          matches.data_as<bool>()[index] =
                              pattern.matches_whole(checked_utf8(strings.string_at(index)));
                        }
                        return matches;
                      });
}

Results normalise(Import& in) {
  Value* x = string_input(in);
  require(x->rank() == 1 || (x->rank() == 2 && in.guards.equal(x->dim(0), 1)), Status::kBadRequest,
          "the shape must be [C] or [1, C], not {}", hints(x->shape));
  const std::string action = in.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  const auto comparable = [exact = in.flag("is_case_sensitive")](std::string_view word) {
    return exact ? std::string(word) : lower_case(word);
  };
  std::set<std::string> stopwords;
  for (const std::string& word : in.attribute<Strings>("stopwords", Strings{}))
    stopwords.insert(comparable(word));
  const auto keep_and_recase = [=](const std::vector<Tensor>& operands) {
    const Tensor& words = operands[0];
    Strings kept;
    for (int64_t index = 0, count = words.count(); index < count; ++index) {
      const std::string_view word = words.string_at(index);
      if (!stopwords.empty() && stopwords.contains(comparable(word))) continue;
      kept.push_back(action == "LOWER"   ? lower_case(word)
                     : action == "UPPER" ? upper_case(word)
                                         : std::string(word));
    }
    if (kept.empty()) kept.emplace_back();
    Dims shape = words.shape();
    shape.back() = std::ssize(kept);
    return std::vector{Tensor::from_strings(shape, std::move(kept))};
  };
  return on_host(in, {x}, {{DType::kString, Shape(x->rank() - 1, 1), 1}}, keep_and_recase);
}

/// Each string's pieces along a new last axis, filled up with `padding`; and how many each has.
std::vector<Value*> split_each(Import& in, const Splitter& splitter, const std::string& padding) {
  Value* x = string_input(in);
  const auto split_and_pad = [=](const std::vector<Tensor>& operands) {
    Dims shape = operands[0].shape();
    std::vector<Pieces> rows(operands[0].count());
    Dims counts;
    for (Pieces& row : rows) {
      row = splitter(operands[0].string_at(std::ssize(counts)));
      counts.push_back(std::ssize(row));
    }
    const Tensor count_tensor = Tensor::from_integers(DType::kInt64, shape, counts);
    shape.push_back(counts.empty() ? 0 : std::ranges::max(counts));
    Strings all;
    for (Pieces& row : rows) {
      row.resize(shape.back(), padding);
      all.insert(all.end(), row.begin(), row.end());
    }
    return std::vector{Tensor::from_strings(shape, std::move(all)), count_tensor};
  };
  return on_host(in, {x}, {{DType::kString, x->shape, 1}, {DType::kInt64, x->shape}},
                 split_and_pad);
}

Pieces split_at_spaces(std::string_view rest, int64_t most_splits) {
  constexpr std::string_view kSpaces = " \t\n\v\f\r";
  Pieces pieces;
  rest = rest.substr(0, rest.find_last_not_of(kSpaces) + 1);
  while (!rest.empty()) {
    rest.remove_prefix(rest.find_first_not_of(kSpaces));
    const bool is_last = std::ssize(pieces) == most_splits;
    pieces.push_back(is_last ? rest : rest.substr(0, rest.find_first_of(kSpaces)));
    rest.remove_prefix(pieces.back().size());
  }
  return pieces;
}

Results split(Import& in) {
  const auto splitter = [delimiter = in.attribute<std::string>("delimiter", ""),
                         most_splits = in.integer("maxsplit", -1)](std::string_view rest) {
    if (delimiter.empty()) return split_at_spaces(rest, most_splits);
    Pieces pieces;
    while (std::ssize(pieces) != most_splits) {
      const size_t end = rest.find(delimiter);
      if (end == std::string_view::npos) break;
      pieces.push_back(rest.substr(0, end));
      rest.remove_prefix(end + delimiter.size());
    }
    pieces.push_back(rest);
    return pieces;
  };
  return split_each(in, splitter, "");
}

bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

/// ONNX Runtime's, which scikit-learn's text vectorisers are converted to.
class Tokenizer {
 public:
  explicit Tokenizer(const NodeReader& in)
      : least_characters_(in.positive("mincharnum")), marks_ends_(in.flag("mark")) {
    const auto separators = in.attribute<Strings>("separators", Strings{});
    if (separators.empty()) {
      token_.emplace(in.attribute<std::string>("tokenexp"));
    } else if (separators == Strings{""}) {
      token_.emplace("(?s).");
    } else {
      for (const std::string& separator : separators) separators_.emplace_back(separator);
    }
  }

  Pieces operator()(std::string_view string) const {
    Pieces tokens{checked_utf8(string)};
    if (token_) tokens = matches(*token_, string, least_characters_);
    for (const Pattern& separator : separators_) tokens = between(separator, tokens);
    if (marks_ends_) {
      tokens.insert(tokens.begin(), "\x02");
      tokens.emplace_back("\x03");
    }
    return tokens;
  }

 private:
  static Pieces matches(const Pattern& pattern, std::string_view string, int64_t least_characters) {
    Pieces found;
    for (size_t at = 0; at < string.size();) {
      const std::optional<std::string_view> match = pattern.find(string, at);
      if (!match) break;
      at = match->data() - string.data();
      if (std::ranges::count_if(*match, starts_character) >= least_characters) {
        at += found.emplace_back(*match).size();
      } else {
        for (++at; at < string.size() && !starts_character(string[at]);) ++at;
      }
    }
    return found;
  }

  Pieces between(const Pattern& separator, const Pieces& wholes) const {
    Pieces parts;
    for (const std::string_view whole : wholes) {
      const char* start = whole.begin();
      for (const std::string_view gap : matches(separator, whole, 1)) {
        parts.emplace_back(start, gap.begin());
        start = gap.end();
      }
      parts.emplace_back(start, whole.end());
    }
    std::erase_if(parts, [&](std::string_view part) {
      return std::ranges::count_if(part, starts_character) < least_characters_;
    });
    return parts;
  }

  int64_t least_characters_;
  bool marks_ends_;
  std::optional<Pattern> token_;
  std::vector<Pattern> separators_;
};

Results tokenize(Import& in) {
  return split_each(in, Tokenizer(in), in.attribute<std::string>("pad_value"))[0];
}

}  // namespace

OperatorTable string_operators() {
  return {
      {"RegexFullMatch", 20, 1, 1, full_match, [](const NodeReader& in) { pattern_of(in); }},
      {"StringConcat", 20, 2, 2, concatenate},
      {"StringNormalizer", 10, 1, 1, normalise},
      {"StringSplit", 20, 1, 1, split},
      {"com.microsoft.Tokenizer", 1, 1, 1, tokenize,
       [](const NodeReader& in) { const Tokenizer compiled(in); }},
  };
}

}  // namespace reprise
