#include <onnx-ml.pb.h>

#include <climits>

#include "loaders/onnx/tensor_proto.h"
#include "loaders/tensor_file/formats.h"
#include "runtime/support/error.h"

namespace reprise {

NamedTensor parse_tensor_proto(std::string_view bytes, const std::string& external_data_folder) {
  onnx::TensorProto proto;
  const bool parsed =
      bytes.size() <= INT_MAX && proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  require(parsed && proto.has_data_type(), Status::kInvalidArgument,
          "it is not a whole ONNX tensor, nor an .npy, .npz or JSON file");
  ExternalData external{ModelFolder(external_data_folder)};
  return {proto.name(), take_tensor(proto, external)};
}

}  // namespace reprise
