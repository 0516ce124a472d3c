// Python's values as the inputs of a request.
#pragma once

#include <list>

#include "dlpack.h"
#include "model.h"
#include "numpy.h"

namespace reprise::python {

using Inputs = nb::typed<nb::mapping, nb::str, nb::any>;

/// What the tensors of a request point to lives as long as this does.
class Request {
 public:
  /// An input is a tensor of any library, anything that NumPy makes an array of, or else a
  /// reprise.Shape, which has no data. A sequence is a list, a map a dict, and nothing is None.
  Request(const Model& model, const Inputs& inputs);

  const rp_tensor* tensors() const { return tensors_.data(); }
  size_t size() const { return tensors_.size(); }

  /// A caller's tensor, as the place for an output.
  Tensor place_in(nb::handle object);
  /// Makes wait() cover this cudaStream_t of the model's device.
  void follow(intptr_t stream);
  /// Waits for the streams that were writing to the tensors. Call it without the GIL.
  void wait() const;
  /// The text of a call that takes a handle, these inputs, and then `arguments`.
  template <class Call, class Owner, class... Args>
  std::optional<nb::str> report(Call call, Owner* owner, Args... arguments) const {
    return text_from([&](char** text) {
      wait();
      return call(owner, tensors(), size(), arguments..., text);
    });
  }

 private:
  rp_tensor input_from(const char* name, nb::handle object);
  std::optional<rp_tensor> input_with_dtype(nb::handle object);
  /// From Python's own numbers, strings and lists of them.
  rp_tensor input_of(rp_dtype dtype, nb::handle object);
  rp_tensor map_from(const rp_value_info& info, nb::handle object);
  rp_tensor container(rp_dtype kind, std::vector<rp_tensor> items);
  rp_tensor input_from_array(nb::handle array);
  rp_tensor input_from_tensor(Tensor tensor);
  std::optional<Tensor> shared(nb::handle object);

  const Model& model_;
  std::vector<rp_tensor> tensors_;
  std::vector<nb::object> names_;
  std::vector<Tensor> kept_;
  std::list<Strings> strings_;
  std::list<Dims> shapes_;
  std::list<std::vector<rp_tensor>> items_;
  std::vector<intptr_t> streams_;  // of the model's device
};

}  // namespace reprise::python
