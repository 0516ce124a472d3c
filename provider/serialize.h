// ONNX Runtime's graph, written back as an ONNX file for Reprise to read.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <string>
#include <vector>

namespace reprise::provider {

struct Serialized {
  std::string bytes;
  /// The file has these as its last inputs, for rp_options_set_constant. So it stays small, and
  /// protobuf's limit of 2 GB does not bound the weights.
  std::vector<Ort::ConstValueInfo> weights;
};

enum class NodeNames { kOwn, kIndices };

/// What a node reads, in its subgraphs too, and what it writes. Omitted values are left out.
std::vector<Ort::ConstValueInfo> values_read(Ort::ConstNode node);
std::vector<Ort::ConstValueInfo> values_written(Ort::ConstNode node);

/// The nodes of `graph`, and the constants that they read.
Serialized serialize(Ort::ConstGraph graph, const std::vector<Ort::ConstValueInfo>& inputs,
                     const std::vector<Ort::ConstValueInfo>& outputs, NodeNames names);

Ort::ConstValue initializer_of(Ort::ConstValueInfo value);

}  // namespace reprise::provider
