#include "loaders/onnx/compose/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <vector>

#include "runtime/support/error.h"

namespace reprise {
namespace {

std::string describe(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

PCRE2_SPTR units(std::string_view string) {
  return reinterpret_cast<PCRE2_SPTR>(string.empty() ? "" : string.data());
}

}  // namespace

Pattern::Pattern(std::string_view expression) {
  int error = 0;
  size_t offset = 0;
  pcre2_code* code = pcre2_compile(units(expression), expression.size(),
                                   PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_BACKSLASH_C,
                                   &error, &offset, nullptr);
  if (code == nullptr) {
    fail(Status::kInvalidModel, "the pattern '{}' is wrong at its byte {}: {}", expression, offset,
         describe(error));
  }
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
}

bool Pattern::matches_whole(std::string_view subject) const {
  const std::optional<std::string_view> longest = match(subject, 0, true);
  return longest && longest->size() == subject.size();
}

std::optional<std::string_view> Pattern::find(std::string_view subject, size_t start) const {
  return match(subject, start, false);
}

std::optional<std::string_view> Pattern::match(std::string_view subject, size_t start,
                                               bool anchored) const {
  constexpr size_t kMostStates = 1 << 24;
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!data) throw std::bad_alloc();
  int found = PCRE2_ERROR_DFA_WSSIZE;
  for (size_t room = 256; found == PCRE2_ERROR_DFA_WSSIZE && room <= kMostStates; room *= 4) {
    std::vector<int> states(room);
    found =
        pcre2_dfa_match(static_cast<const pcre2_code*>(code_.get()), units(subject), subject.size(),
                        start, PCRE2_NO_UTF_CHECK | (anchored ? PCRE2_ANCHORED : 0), data.get(),
                        nullptr, states.data(), states.size());
  }
  if (found == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (found < 0) fail(Status::kUnsupported, "the pattern cannot be matched: {}", describe(found));
  const size_t* bounds = pcre2_get_ovector_pointer(data.get());
  return subject.substr(bounds[0], bounds[1] - bounds[0]);
}

}  // namespace reprise
