// Any bytes as a tensor file of each format. Every element of what is accepted is read.
#include <cstdlib>

#include "loaders/tensor_file/formats.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

void read_all(const Tensor& tensor) {
  [[maybe_unused]] volatile double last = 0;
  for (int64_t index = 0; index < tensor.count(); ++index) {
    last = tensor.dtype() == DType::kString ? static_cast<double>(tensor.string_at(index).size())
                                            : tensor.double_at(index);
  }
}

template <class Parse>
void attempt(const Parse& parse) {
  try {
    for (const NamedTensor& named : parse()) read_all(named.tensor);
  } catch (const Error& error) {
    if (error.status() == Status::kInternal) std::abort();
  }
}

void read_as_each_format(std::string_view bytes) {
  using Tensors = std::vector<NamedTensor>;
  attempt([&] { return Tensors{{"", parse_npy(bytes)}}; });
  attempt([&] { return parse_npz(bytes); });
  attempt([&] { return parse_json_tensors(bytes); });
  attempt([&] {
    Tensors tensors;
    for (const Tensor& item : parse_json_sequence(bytes)) tensors.push_back({"", item});
    return tensors;
  });
  attempt([&] { return Tensors{parse_tensor_proto(bytes, "no such folder")}; });
}

}  // namespace
}  // namespace reprise

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  reprise::read_as_each_format({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
