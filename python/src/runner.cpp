#include "runner.h"

#include <algorithm>
#include <span>

#include "interrupt.h"

namespace reprise::python {
namespace {

std::span<const int64_t> shape_of(const rp_tensor& tensor) { return {tensor.shape, tensor.rank}; }

std::string describe(const rp_tensor& tensor) {
  std::string text = std::string(rp_dtype_name(tensor.dtype)) + "[";
  for (size_t axis = 0; axis < tensor.rank; ++axis)
    text += (axis > 0 ? ", " : "") + std::to_string(tensor.shape[axis]);
  return text + "]";
}

bool holds_numbers(const rp_tensor& output) {
  return output.dtype != RP_STRING && rp_dtype_size(output.dtype) != 0;
}

void require_fit(const rp_tensor& output, const Tensor& destination) {
  const rp_tensor given = destination.view();
  if (given.dtype == output.dtype && std::ranges::equal(shape_of(given), shape_of(output))) return;
  throw Failure(RP_BAD_REQUEST, "the output '" + std::string(output.name) + "' is " +
                                    describe(output) + ", but its place is " + describe(given));
}

/// Copies an output that is borrowed from the runner.
class Copier {
 public:
  Copier(const Model& model, bool as_numpy) : model_(model), as_numpy_(as_numpy) {}

  nb::object operator()(const rp_tensor& output) const {
    if (output.dtype == RP_UNDEFINED) return nb::none();
    if (output.dtype == RP_STRING) return strings_to_numpy(output);
    if (output.dtype != RP_SEQUENCE && output.dtype != RP_MAP) return numbers(output);
    const std::span items(static_cast<const rp_tensor*>(output.data), output.shape[0]);
    if (output.dtype == RP_MAP) return maps(items[0], items[1]);
    nb::list sequence;
    for (const rp_tensor& item : items) sequence.append((*this)(item));
    return sequence;
  }

 private:
  nb::object numbers(const rp_tensor& output) const {
    const Tensor lent = Tensor::from(
        rp_array_wrap, output.memory == RP_MEMORY_HOST ? cpu() : model_.device, output.data,
        output.dtype, output.rank, output.shape, nullptr, nullptr, nullptr);
    if (as_numpy_) return to_numpy(lent.dense_copy_on(cpu()));
    return nb::cast(lent.dense_copy_in(model_.pool.get()));
  }

  nb::object maps(const rp_tensor& keys, const rp_tensor& values) const {
    const Copier to_host(model_, true);
    const nb::object names = to_host(keys).attr("tolist")();
    const nb::object rows = to_host(values).attr("tolist")();
    const auto to_dict = [&](nb::handle row) {
      return nb::builtins()["dict"](nb::builtins()["zip"](names, row));
    };
    if (values.rank == 1) return to_dict(rows);
    nb::list all;
    for (const nb::handle row : rows) all.append(to_dict(row));
    return all;
  }

  const Model& model_;
  bool as_numpy_;
};

}  // namespace

class Runner::Turn {
 public:
  explicit Turn(Runner& runner) : runner_(runner) {
    require(!runner.is_busy_, "a runner takes one request at a time");
    runner.is_busy_ = true;
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { runner_.is_busy_ = false; }

 private:
  Runner& runner_;
};

Runner::Runner(const Model& model)
    : model_(model), handle_(make(rp_runner_release, rp_runner_create, model.handle.get())) {}

void Runner::set_cancelled(bool is_cancelled) {
  is_cancelled_ = is_cancelled;
  rp_runner_set_cancelled(handle_.get(), is_cancelled ? 1 : 0);
}

// If Python's handler raises nothing, the caller still wants the results.
template <class Work>
auto Runner::interruptibly(const Work& work) {
  while (true) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    set_cancelled(is_cancelled_);  // which undoes an earlier SIGINT
    const CancelOnInterrupt interrupt(handle_.get());
    try {
      return work();
    } catch (const Failure& failure) {
      if (failure.status != RP_CANCELLED || !interrupt.has_fired()) throw;
    }
  }
}

Runner::Results Runner::run(const Inputs& inputs, const std::optional<Inputs>& out, bool as_numpy) {
  const Turn turn(*this);
  Request request(model_, inputs);
  std::vector<Destination> destinations = destinations_in(request, out);
  rp_pool* pool = as_numpy ? pool_of(cpu()) : model_.pool.get();
  interruptibly([&] { run_into(request, destinations, pool); });

  Results results;
  for (size_t index = 0; index < destinations.size(); ++index) {
    Destination& destination = destinations[index];
    const rp_tensor& output = outputs_[index];
    nb::object result = std::move(destination.callers);
    if (destination.tensor) {
      require_fit(output, *destination.tensor);
      if (!result.is_valid())
        result =
            as_numpy ? to_numpy(*destination.tensor) : nb::cast(std::move(*destination.tensor));
    } else {
      result = Copier(model_, as_numpy)(output);
    }
    results[model_.output_names[index]] = result;
  }
  return results;
}

std::vector<Runner::Destination> Runner::destinations_in(Request& request,
                                                         const std::optional<Inputs>& out) const {
  const std::vector<nb::str>& names = model_.output_names;
  std::vector<Destination> destinations(names.size());
  if (!out) return destinations;
  for (const nb::handle name : out->keys()) {
    const auto found =
        std::ranges::find_if(names, [&](const nb::str& known) { return known.equal(name); });
    if (found == names.end())
      throw Failure(RP_BAD_REQUEST, std::string("there is no output ") + nb::repr(name).c_str());
    const nb::object callers = (*out)[name];
    destinations[found - names.begin()] = {request.place_in(callers), callers};
  }
  return destinations;
}

void Runner::run_into(Request& request, std::vector<Destination>& destinations, rp_pool* pool) {
  const WithoutGil unlocked;
  const bool knows_shapes = !values_decide_shapes_ && find_output_shapes(request);
  if (knows_shapes) allocate(request, destinations, pool);
  outputs_.resize(destinations.size());
  for (size_t index = 0; index < destinations.size(); ++index) {
    const std::optional<Tensor>& tensor = destinations[index].tensor;
    const bool on_host = pool != model_.pool.get() ||
                         rp_model_output(model_.handle.get(), index)->dtype == RP_STRING;
    outputs_[index] =
        tensor ? tensor->view() : rp_tensor{.memory = on_host ? RP_MEMORY_HOST : RP_MEMORY_DEVICE};
  }
  request.wait();
  check(rp_runner_run(handle_.get(), request.tensors(), request.size(), outputs_.data(),
                      outputs_.size()));
  values_decide_shapes_ = !knows_shapes;
}

// Given the values, the library might run most of the model to answer. Without them it refuses,
// and the outputs are then borrowed and copied. The run itself reports a bad request.
bool Runner::find_output_shapes(const Request& request) {
  shapes_only_.assign(request.tensors(), request.tensors() + request.size());
  for (rp_tensor& input : shapes_only_) input.data = nullptr;
  outputs_.assign(model_.output_names.size(), {});
  return rp_runner_output_shapes(handle_.get(), shapes_only_.data(), shapes_only_.size(),
                                 outputs_.data(), outputs_.size()) == RP_OK;
}

void Runner::allocate(Request& request, std::vector<Destination>& destinations, rp_pool* pool) {
  rp_stream* stream = pool == model_.pool.get() ? default_stream(model_.device) : nullptr;
  for (size_t index = 0; index < destinations.size(); ++index) {
    const rp_tensor& output = outputs_[index];
    std::optional<Tensor>& tensor = destinations[index].tensor;
    if (tensor) {
      require_fit(output, *tensor);
    } else if (holds_numbers(output)) {
      tensor = Tensor::from(rp_array_empty, pool, output.dtype, output.rank, output.shape, stream);
      // The memory may be an earlier result's, which the default stream is still reading.
      if (stream != nullptr) request.follow(kDefaultStream);
    }
  }
}

void Runner::prepare(const Inputs& inputs) {
  const Turn turn(*this);
  const Request request(model_, inputs);
  interruptibly([&] {
    const WithoutGil unlocked;
    request.wait();
    check(rp_runner_prepare(handle_.get(), request.tensors(), request.size()));
  });
}

nb::str Runner::profile_json(const Inputs& inputs) {
  const Turn turn(*this);
  const Request request(model_, inputs);
  return interruptibly([&] { return request.report(rp_runner_profile, handle_.get()).value(); });
}

nb::str Runner::tune_json(const Inputs& inputs, size_t most_candidates) {
  const Turn turn(*this);
  const Request request(model_, inputs);
  return interruptibly(
      [&] { return request.report(rp_runner_tune, handle_.get(), most_candidates).value(); });
}

}  // namespace reprise::python
