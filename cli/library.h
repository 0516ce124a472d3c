// The C API with C++ ownership and exceptions.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "loaders/tensor_file/datum.h"
#include "reprise/reprise.h"

namespace reprise::cli {

/// Throws the library's error as an Error.
void check(rp_status status);

/// Calls `call(char**)`, and returns the text that it made.
template <class Call>
std::string text_from(Call call) {
  char* raw = nullptr;
  check(call(&raw));
  const std::unique_ptr<char, void (*)(char*)> owner(raw, rp_text_free);
  return raw;
}

class Options {
 public:
  Options();
  void set(const char* key, const std::string& value);
  const rp_options* get() const { return handle_.get(); }

 private:
  std::unique_ptr<rp_options, void (*)(rp_options*)> handle_{nullptr, rp_options_release};
};

/// An input or output as the file declares it.
struct Declared {
  std::string name;
  DType dtype = DType::kFloat32;
  bool has_shape = false;
  Dims dims;  // -1 where dynamic
  std::vector<std::string> dim_names;
  Datum::Kind kind = Datum::Kind::kTensor;
  bool is_optional = false;
  DType key_dtype = DType::kString;

  bool has_fixed_shape() const;
};
/// Such as "'x' float32 [batch, 4]".
std::string to_string(const Declared& value);

class Model {
 public:
  Model(const std::string& path, const Options& options);
  /// Borrows a generator's model.
  explicit Model(rp_model* model);
  rp_model* get() const { return handle_.get(); }
  const std::vector<Declared>& inputs() const { return inputs_; }
  const std::vector<Declared>& outputs() const { return outputs_; }
  /// Initializers that a request may replace.
  const std::vector<Declared>& overridable() const { return overridable_; }

 private:
  void read_ports();

  std::unique_ptr<rp_model, void (*)(rp_model*)> handle_{nullptr, rp_model_release};
  std::vector<Declared> inputs_;
  std::vector<Declared> outputs_;
  std::vector<Declared> overridable_;
};

/// Inputs of any kind, by name.
using NamedData = std::map<std::string, Datum>;

class Runner {
 public:
  explicit Runner(const Model& model);
  rp_runner* get() const { return handle_.get(); }
  /// The outputs are the runner's, until its next request.
  std::vector<Datum> run(const NamedData& inputs);

 private:
  std::unique_ptr<rp_runner, void (*)(rp_runner*)> handle_{nullptr, rp_runner_release};
  size_t output_count_;
};

/// Unnamed host tensors that point into `tensors`.
std::vector<rp_tensor> views_of(const std::vector<Tensor>& tensors);

}  // namespace reprise::cli
