// What a file may ask of the loader. docs/guarantees.md lists these.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace onnx {
class ModelProto;
}

namespace reprise {

/// Protobuf parses 100 levels of messages, and each subgraph takes three.
inline constexpr int kDeepestSubgraph = 30;
/// Subgraphs and calls of functions together.
inline constexpr int kDeepestNesting = 64;
inline constexpr int64_t kMostNodes = 1'000'000;
inline constexpr size_t kHighestRank = 64;

// These fail with kUnsupported beyond a limit.

/// Reads the file's framing alone. A message of two bytes can take hundreds once it is parsed.
void check_size_of_file(std::string_view bytes);
/// Counts what the calls of functions would expand to, without expanding them. A function that
/// calls itself is kInvalidModel.
void check_size_of_calls(const onnx::ModelProto& model);
void check_rank(size_t rank);
/// For a result on the host, whose width a single number in the file gives.
void check_columns(uint64_t count);

/// Counts the names and attributes that calls pass to their functions' nodes, each of which gets a
/// copy. Only expanding the calls shows how much that is.
class PassedBytes {
 public:
  void add(size_t bytes);

 private:
  size_t total_ = 0;
};

}  // namespace reprise
