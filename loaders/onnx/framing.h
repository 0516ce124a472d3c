// How the messages of an ONNX file nest, for reading it without parsing it.
#pragma once

#include <functional>
#include <string_view>

namespace reprise {

struct Framed {
  enum Kind { kModel, kTraining, kFunction, kGraph, kNode, kAttribute, kValue, kSparse, kTensor };

  Kind kind;
  std::string_view bytes;
  int depth;  // of subgraphs
};

/// Visits each message inside the model, before those inside that. It stops at damage, which is the
/// parser's to report, and recurses as deep as `visit` lets it.
void walk_messages(std::string_view model, const std::function<void(const Framed&)>& visit);

}  // namespace reprise
