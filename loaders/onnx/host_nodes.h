#pragma once

#include "loaders/onnx/model.h"

namespace reprise {

/// The nodes, subgraphs' too, that the host runs in whole or in part, whatever the device.
std::vector<const Node*> host_nodes(const OnnxModel& model);

}  // namespace reprise
