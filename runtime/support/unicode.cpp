#include "runtime/support/unicode.h"

#include <clocale>
#include <cwctype>
#include <locale>

#include "runtime/support/error.h"

namespace reprise {
namespace {

const auto& codec() {
  return std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
}

std::string recased(std::string_view utf8, wint_t (*change)(wint_t, locale_t)) {
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  require(unicode != nullptr, Status::kUnsupported,
          "changing a letter's case needs the system's C.UTF-8 locale");
  std::u32string characters = from_utf8(utf8);
  for (char32_t& character : characters) character = change(character, unicode);
  return to_utf8(characters);
}

}  // namespace

std::u32string from_utf8(std::string_view bytes) {
  std::u32string result(bytes.size(), 0);
  const auto* const first = reinterpret_cast<const char8_t*>(bytes.data());
  const char8_t* read = first;
  char32_t* written = result.data();
  std::mbstate_t state{};
  codec().in(state, first, first + bytes.size(), read, written, written + result.size(), written);
  require(read == first + bytes.size(), Status::kBadRequest, "a string is not UTF-8 at its byte {}",
          read - first);
  result.resize(written - result.data());
  return result;
}

std::string to_utf8(std::u32string_view characters) {
  std::u8string result(characters.size() * 4, 0);
  const char32_t* read = characters.begin();
  char8_t* written = result.data();
  std::mbstate_t state{};
  codec().out(state, read, characters.end(), read, written, written + result.size(), written);
  require(read == characters.end(), Status::kBadRequest, "a string holds a code beyond Unicode");
  return {result.data(), written};
}

std::string lower_case(std::string_view utf8) { return recased(utf8, towlower_l); }
std::string upper_case(std::string_view utf8) { return recased(utf8, towupper_l); }

}  // namespace reprise
