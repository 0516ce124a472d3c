// Requests that run on their real tokens alone. graphs/padding/padding.h says how that is lowered.
#include "engine/runner/runner.h"

namespace reprise {

const Packing* Runner::packing_of(const Executable& dense) const {
  const std::optional<Packing>& packing = dense.variant->packing;
  // Each number of tokens is a shape, which no caller could prepare.
  if (!packing || model_->options().strict_shapes) return nullptr;
  const std::span<const int64_t> shape = request_.inputs[packing->mask_port].shape;
  return TokenSpans::is_worth_packing(shape[0] * shape[1], shape[0], model_->device().is_cpu())
             ? &*packing
             : nullptr;
}

Executable* Runner::packed_executable(const Executable& dense, int64_t tokens) {
  const std::shared_ptr<Variant>& variant = dense.variant->packing->variant;
  Dims symbols = dense.symbols;
  symbols.insert(symbols.end(),
                 {request_.inputs[dense.variant->packing->mask_port].shape[0], 3, 2, tokens});
  if (!variant->guards.hold(symbols)) return nullptr;
  Dims key = request_.key;
  key.push_back(tokens);
  Executable* known =
      executables_.find(key, [&](const Variant& other) { return &other == variant.get(); });
  return known != nullptr ? known : &executables_.add(key, variant, std::move(symbols));
}

Executable& Runner::without_padding(Executable& dense, void* stream) {
  const Packing* packing = packing_of(dense);
  if (packing == nullptr) return dense;
  const InputView& mask = request_.inputs[packing->mask_port];
  const Device& device = model_->device();
  // Work on the caller's stream may have yet to write what the device can reach.
  if (mask.data == nullptr || (stream != nullptr && device.memory_kind(mask.data))) return dense;
  const bool reads_back = mask.on_device && !device.is_cpu();
  if (reads_back && !model_->options().deterministic && !token_spans_.is_time_to_read())
    return dense;
  if (!token_spans_.add_to(request_, *packing, device, device.is_cpu())) return dense;
  Executable* packed = packed_executable(dense, token_spans_.count());
  if (packed == nullptr) request_.inputs.resize(request_.inputs.size() - 2);
  return packed != nullptr ? *packed : dense;
}

Executable& Runner::prepare_packed(Executable& dense) {
  const Packing* packing = packing_of(dense);
  if (packing == nullptr) return dense;
  const int64_t rows = element_count(request_.inputs[packing->mask_port].shape);
  token_spans_ = {};
  Executable& own = without_padding(dense, nullptr);
  // Later masks may have padding, and their first request should not have to compile.
  Executable* packed = &own != &dense ? &own : packed_executable(dense, ceil_div(rows, 2));
  if (packed != nullptr) build(*packed, true);
  return own;
}

}  // namespace reprise
