#include "engine/generation/decoder_files.h"

#include <algorithm>
#include <filesystem>

#include "runtime/support/error.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// Optimum's names. A copy in another precision adds a suffix, as in decoder_model_fp16.onnx.
constexpr std::string_view kMerged = "decoder_model_merged";
constexpr std::string_view kWithPast = "decoder_with_past_model";
constexpr std::string_view kFirstStep = "decoder_model";
constexpr std::string_view kEncoder = "encoder_model";
constexpr std::string_view kEmbedding = "embed_tokens";

/// The first of the names that is a file in the folder, or nothing.
fs::path first_of(const fs::path& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::error_code unreadable; fs::is_regular_file(folder / name, unreadable))
      return folder / name;
  }
  return {};
}

fs::path decoder_in(const fs::path& folder, const DecoderConfig& config) {
  const std::vector<std::string> usual = {config.decoder_file, text("{}.onnx", kMerged),
                                          text("{}.onnx", kWithPast), "model.onnx",
                                          text("{}.onnx", kFirstStep)};
  std::vector<std::string> others;
  // On the Hugging Face Hub, the files are in onnx/ and the configuration is above them.
  for (const fs::path& place : {folder, folder / "onnx"}) {
    if (fs::path found = first_of(place, usual); !found.empty()) return found;
    std::error_code unreadable;
    for (const fs::directory_entry& entry : fs::directory_iterator(place, unreadable)) {
      if (entry.path().extension() == ".onnx") others.push_back(entry.path());
    }
  }
  require(!others.empty(), Status::kIoError, "there is no ONNX file in {}", folder.string());
  std::ranges::sort(others);
  require(others.size() == 1, Status::kInvalidArgument,
          "it is not clear which file is the decoder; give one of {}", join(others));
  return others.front();
}

}  // namespace

DecoderFiles find_decoder_files(const std::string& path) {
  std::error_code unreadable;
  const bool is_folder = fs::is_directory(path, unreadable);
  fs::path home = is_folder ? fs::path(path) : fs::absolute(path, unreadable).parent_path();
  if (first_of(home, {"config.json", "genai_config.json"}).empty() &&
      (home / "").parent_path().filename() == "onnx")
    home = (fs::absolute(home, unreadable) / "..").lexically_normal();

  DecoderFiles files{.config = read_decoder_config(home)};
  const fs::path decoder = is_folder ? decoder_in(path, files.config) : fs::path(path);
  files.decoder = decoder;
  const std::string name = decoder.filename();
  if (!files.config.encoder_file.empty()) files.encoder = home / files.config.encoder_file;
  if (!files.config.embedding_file.empty()) files.embedding = home / files.config.embedding_file;
  const auto companion = [&](std::string_view own, std::string_view wanted) {
    return first_of(decoder.parent_path(),
                    {text("{}{}", wanted, name.substr(own.size())), text("{}.onnx", wanted)});
  };
  for (const std::string_view stem : {kMerged, kWithPast, kFirstStep}) {
    if (!name.starts_with(stem)) continue;
    if (stem == kWithPast) files.first_step = companion(stem, kFirstStep);
    if (files.encoder.empty()) files.encoder = companion(stem, kEncoder);
    if (files.embedding.empty()) files.embedding = companion(stem, kEmbedding);
    break;
  }
  return files;
}

}  // namespace reprise
