#include "loaders/marked_text.h"

#include <unicode/errorcode.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include "runtime/support/error.h"

namespace reprise {

std::string as_utf8(std::string_view bytes) {
  icu::ErrorCode status;
  int32_t mark = 0;
  const std::string_view start = bytes.substr(0, 8);
  const char* encoding =
      ucnv_detectUnicodeSignature(start.data(), static_cast<int32_t>(start.size()), &mark, status);
  if (encoding == nullptr) return std::string(bytes);
  const icu::LocalUConverterPointer converter(ucnv_open(encoding, status));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      status);
  std::u16string units(bytes.size(), 0);
  const char* read = bytes.data() + mark;
  char16_t* written = units.data();
  // With no flush, an odd last byte is dropped, such as a line feed that a Unix tool has added.
  ucnv_toUnicode(converter.getAlias(), &written, written + units.size(), &read,
                 bytes.data() + bytes.size(), nullptr, /*flush=*/0, status);
  require(status.isSuccess() != 0, Status::kInvalidArgument,
          "it is marked as {}, but is not that before byte {}", encoding, read - bytes.data());
  std::string utf8;
  return icu::UnicodeString(units.data(), static_cast<int32_t>(written - units.data()))
      .toUTF8String(utf8);
}

}  // namespace reprise
