#include "engine/model.h"

#include <algorithm>
#include <cstring>

#include "engine/backends.h"
#include "loaders/onnx/lower.h"
#include "runtime/support/interruption.h"
#include "runtime/support/log.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace {

constexpr size_t kMostIdleVariants = 64;

std::shared_ptr<Pool> pool_for(Device& device, const Options& options) {
  if (!options.pool)
    return device.make_pool({.limit = options.memory_limit, .keeps_memory = false});
  require(&options.pool->device == &device, Status::kInvalidArgument,
          "the model is on {}, but its pool is on {}", device, options.pool->device);
  require(options.memory_limit == 0, Status::kInvalidArgument,
          "a model with a pool has that pool's limit, and takes no memory_limit");
  return options.pool;
}

/// All that decides which kernel is fastest. Tuning results are stored under this text.
std::string tuning_setting(const Device& device, const Options& options) {
  return text("{} {} portable={}{}", device.name, device.is_cpu() ? "" : cuda_software(),
              options.portable,
              options.plan_for ? text(" plan_for=sm_{}", options.plan_for->architecture) : "");
}

std::set<int> nodes_named(const OnnxModel& file, const std::vector<std::string>& names) {
  std::set<int> nodes;
  for (const std::string& name : names) {
    require(std::ranges::count(file.nodes, name, &Node::name) > 0, Status::kInvalidArgument,
            "there is no node '{}' to keep in float32", name);
    for (int index = 0; index < std::ssize(file.nodes); ++index) {
      if (file.nodes[index].name == name) nodes.insert(index);
    }
  }
  return nodes;
}

Dims ranks_of(const Request& request) {
  Dims ranks;
  for (const InputView& input : request.inputs) ranks.push_back(std::ssize(input.shape));
  return ranks;
}

/// For the error in flight. Sizes that disagree are the request's fault only if the request had any
/// say in them, as it has once lowering has `read_data` of it.
[[noreturn]] void fail_to_lower(const Error& error, const OnnxModel& file, const Request& request,
                                bool read_data) {
  const Status status = error.status();
  const bool about_sizes = status == Status::kBadRequest || status == Status::kInvalidArgument;
  if (!about_sizes && !(read_data && status == Status::kInvalidModel)) throw;
  const auto is_fixed = [](const Port& port) {
    return port.kind == Port::Kind::kTensor && !port.is_optional && port.dims &&
           std::ranges::count(*port.dims, -1) == 0;
  };
  if (!read_data && file.overridable.empty() && std::ranges::all_of(file.inputs, is_fixed))
    fail(Status::kInvalidModel, "{}", error.what());
  fail(Status::kBadRequest, "for the inputs {}: {}", request.describe(), error.what());
}

/// Another request's lowering may hold it for long.
std::unique_lock<std::timed_mutex> lock_interruptibly(std::timed_mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  while (!lock.try_lock_until(std::chrono::system_clock::now() + std::chrono::milliseconds(10)))
    check_interruption();
  return lock;
}

}  // namespace

Model::Model(const std::function<OnnxModel()>& read, Options options)
    : options_(std::move(options)) {
  std::string why_not_gpu;
  auto opening = std::async(std::launch::async, &Model::open_device, this, std::ref(why_not_gpu));
  file_ = read();
  for (const auto& [name, tensor] : options_.constants) make_constant(file_, name, tensor);
  if (!options_.outputs.empty()) select_outputs(file_, options_.outputs);
  require_supported(file_);
  float32_nodes_ = nodes_named(file_, options_.keep_float32);
  Device& device = opening.get();
  const std::shared_ptr<Pool> pool = pool_for(device, options_);
  const Target target{options_.usable_part(device.spec), load_external_kernels(options_)};
  residency_ = std::make_unique<Residency>(pool, target, options_.cache_dir, file_.mapped_files);
  tuning_ = std::make_unique<TuningStore>(
      options_.cache_dir, [this] { return tuning_setting(residency_->device, options_); });
  log(options_.device == Options::DeviceKind::kAuto ? LogLevel::kInfo : LogLevel::kDebug,
      "using the device {} ({}){}", device, device.name, why_not_gpu);
}

Model::~Model() {
  if (improvement_.valid()) improvement_.wait();
}

Device& Model::open_device(std::string& why_not_gpu) {
  if (options_.device == Options::DeviceKind::kCpu) return Device::cpu();
  try {
    Device& gpu = supported_gpu(options_.ordinal);
    used_at_start_ = gpu.property(Property::kUsedBytes);
    return gpu;
  } catch (const Error& error) {
    // A GPU that is there but full or broken is an error even for `auto`.
    if (options_.device == Options::DeviceKind::kCuda || error.status() != Status::kNoDevice)
      fail(error.status(), "the device cuda:{} cannot be used: {}", options_.ordinal, error.what());
    why_not_gpu = text("; no GPU: {}", error.what());
    return Device::cpu();
  }
}

std::unique_ptr<Executor> Model::make_executor() {
  return device().is_cpu() ? make_cpu_executor(*residency_, options_.self_check)
                           : make_cuda_executor(*residency_);
}

uint64_t Model::device_memory_growth() const {
  if (device().is_cpu()) return 0;
  return std::max<int64_t>(device().property(Property::kUsedBytes) - used_at_start_, 0);
}

Tensor Model::read_shape_input(const Request& request, int port) {
  constexpr int64_t kMostElements = 1024;
  const InputView& input = request.inputs[port];
  require(element_count(input.shape) <= kMostElements, Status::kUnsupported,
          "a shape depends on the values of the input '{}', which has over {} elements", input.name,
          kMostElements);
  require(input.data != nullptr || input.bytes() == 0, Status::kBadRequest,
          "the values of the input '{}' decide a shape, so they must be given", input.name);
  return input.copy_to_host(device());
}

bool Model::has_shape_inputs(const Variant& variant, const Request& request) {
  return std::ranges::all_of(variant.shape_inputs, [&](const auto& entry) {
    const Tensor given = read_shape_input(request, entry.first);
    return given.shape() == entry.second.shape() &&
           std::memcmp(given.data(), entry.second.data(), given.bytes()) == 0;
  });
}

std::shared_ptr<Variant> Model::variant_for(const Request& request, const Variant* previous,
                                            const Dims& data_sizes) {
  const Dims symbols = request.symbols(data_sizes);
  const Dims ranks = ranks_of(request);
  const auto lock = lock_interruptibly(lowering_mutex_);
  const auto known = std::ranges::find_if(variants_, [&](const std::shared_ptr<Variant>& variant) {
    return variant->previous.get() == previous && variant->ranks == ranks &&
           variant->forms.inputs == request.forms && variant->guards.hold(symbols) &&
           has_shape_inputs(*variant, request);
  });
  if (known != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, known);
    return *known;
  }
  std::shared_ptr<Variant> lowered = lower_variant(request, previous, data_sizes);
  variants_.push_front(lowered);
  evict_while_locked(kMostIdleVariants);
  return lowered;
}

void Model::evict_variants(size_t kept) {
  const std::scoped_lock lock(lowering_mutex_);
  evict_while_locked(kept);
}

void Model::evict_while_locked(size_t kept) {
  size_t idle = 0;
  // A stage holds the one before it, which may thus become idle.
  while (std::erase_if(variants_, [&](const std::shared_ptr<Variant>& variant) {
           return variant.use_count() == 1 && ++idle > kept;
         }) > 0)
    idle = 0;
  residency_->release_constants();
}

std::shared_ptr<Variant> Model::lower_variant(const Request& request, const Variant* previous,
                                              const Dims& data_sizes) {
  log(LogLevel::kProgress, "lowering the model");
  std::vector<Dims> shapes;
  shapes.reserve(request.inputs.size());
  for (const InputView& input : request.inputs)
    shapes.emplace_back(input.shape.begin(), input.shape.end());
  Stages::Past past{{}, data_sizes};
  for (const Variant* stage = previous; stage != nullptr; stage = stage->previous.get())
    past.ends.insert(past.ends.begin(), &stage->end.value());

  PortForms forms{request.forms};
  std::map<int, Tensor> shape_inputs;
  std::optional<StageEnd> end;
  bool read_data = previous != nullptr;
  const Evaluator::InputReader read_input = [&](int port) {
    read_data = true;
    return shape_inputs[port] = read_shape_input(request, port);
  };
  const Pipeline::Pass lower_file = [&](Graph& graph) {
    try {
      end = lower(file_, shapes, read_input, graph, &past, &forms, options_.lowering_log);
    } catch (const Error& error) {
      fail_to_lower(error, file_, request, read_data);
    }
    if (!options_.skip_padding || end || zero_padded_rows(graph)) return;
    std::call_once(lacks_mask_, [] {
      log(LogLevel::kWarning, "skip_padding changes nothing: no input is a padding mask");
    });
  };
  Graph graph(constants_);
  graph.ignores_hints = options_.deterministic;
  std::shared_ptr<Variant> variant = compile(*this, graph, {lower_file});
  variant->ranks = ranks_of(request);
  variant->forms = std::move(forms);
  variant->shape_inputs = std::move(shape_inputs);
  variant->end = std::move(end);
  if (previous != nullptr) variant->previous = previous->shared_from_this();
  if (previous == nullptr && !variant->end) variant->packing = pack(graph, *variant, request);
  return variant;
}

std::optional<Packing> Model::pack(Graph& graph, const Variant& dense, const Request& request) {
  std::optional<TokenPacking> packing;
  read_mapped(file_.mapped_files, [&] {
    packing = pack_tokens(graph, static_cast<int>(request.inputs.size()),
                          static_cast<int>(request.symbols().size()));
  });
  if (!packing) return std::nullopt;
  std::shared_ptr<Variant> packed = compile(*this, graph, {});
  packed->is_packed = true;
  packed->ranks = dense.ranks;
  packed->forms = dense.forms;
  packed->shape_inputs = dense.shape_inputs;
  return Packing{*packing, std::move(packed)};
}

bool Model::allows(const Candidate& candidate) const {
  return options_.backends.empty() ||
         std::ranges::any_of(options_.backends, [&](const std::string& start) {
           return candidate.name().starts_with(start);
         });
}

size_t Model::best_candidate(const Problem& problem, std::span<const Candidate> candidates) {
  if (candidates.size() == 1) return 0;
  if (const std::optional<std::string> winner =
          tuning_->winner(problem_key(problem.step, problem.symbols))) {
    const auto tuned = std::ranges::find(candidates, *winner, &Candidate::name);
    if (tuned != candidates.end() && allows(*tuned)) return tuned - candidates.begin();
  }
  auto chosen = std::ranges::find_if(candidates, [&](const Candidate& candidate) {
    return !options_.backends.empty() && allows(candidate);
  });
  if (chosen == candidates.end())
    chosen = std::ranges::find(candidates, false, &Candidate::is_external);
  return chosen - candidates.begin();
}

Plan Model::best_plan(const Variant& variant, const Dims& symbols, const Target& target) {
  return make_plan(variant.program, symbols, target,
                   [&](const Problem& problem, std::span<const Candidate> candidates) {
                     return best_candidate(problem, candidates);
                   });
}

void Model::load(Variant& variant, const Plan& plan, const Plan* also_compiled) {
  residency_->load(plan, also_compiled);
  const std::scoped_lock lock(mutex_);
  for (size_t step = 0; step < plan.choices.size(); ++step) {
    variant.compiled[step].insert(plan.choices[step]);
    if (also_compiled != nullptr) variant.compiled[step].insert(also_compiled->choices[step]);
  }
}

// A first request is often a small one, whose kernels are several times too slow for a large one.
// Cores that its compilation leaves idle make those for a large one.
std::optional<Plan> Model::plan_ahead(const Variant& variant, const Plan& first) {
  constexpr int64_t kSmallArenaBytes = 8 << 20;
  if (!first.resizing || variant.previous || first.arena_bytes > kSmallArenaBytes)
    return std::nullopt;
  for (const int64_t factor : {16, 4}) {
    Dims larger = first.symbols;
    for (int64_t& size : larger) size *= factor;
    try {
      if (!variant.guards.hold(larger)) continue;
      Plan ahead = best_plan(variant, larger, residency_->target);
      std::set<std::string_view> added;
      for (const KernelSource* source : ahead.kernel_sources()) added.insert(source->generated);
      for (const KernelSource* source : first.kernel_sources()) added.erase(source->generated);
      if (2 * std::ssize(added) > thread_count()) break;
      return ahead;
    } catch (const Error&) {  // the model cannot take such sizes
      check_interruption();
    }
  }
  return std::nullopt;
}

Model::ReadyPlan Model::ready_plan(Variant& variant, const Dims& symbols, bool wait_for_best) {
  bool makes_do = false;
  bool is_first = true;
  const Chooser choose = [&](const Problem& problem,
                             std::span<const Candidate> candidates) -> size_t {
    const size_t best = best_candidate(problem, candidates);
    const std::scoped_lock lock(mutex_);
    is_first &= variant.compiled[problem.number].empty();
    const auto is_compiled = [&](const Candidate& candidate) {
      return variant.compiled[problem.number].contains(candidate.name());
    };
    if (wait_for_best || is_compiled(candidates[best])) return best;
    const auto compiled = std::ranges::find_if(candidates, [&](const Candidate& candidate) {
      return !candidate.is_external && is_compiled(candidate);
    });
    makes_do |= compiled != candidates.end();
    return compiled == candidates.end() ? best : compiled - candidates.begin();
  };
  auto plan =
      std::make_shared<const Plan>(make_plan(variant.program, symbols, residency_->target, choose));
  const std::optional<Plan> ahead =
      is_first && !wait_for_best ? plan_ahead(variant, *plan) : std::nullopt;
  load(variant, *plan, ahead ? &*ahead : nullptr);
  return {plan, makes_do ? improve_later(variant, symbols) : std::shared_future<void>()};
}

// One at a time. A runner that finds the work was for other shapes simply asks again.
std::shared_future<void> Model::improve_later(Variant& variant, const Dims& symbols) {
  const std::scoped_lock lock(mutex_);
  if (!improvement_.valid() || is_ready(improvement_)) {
    auto held = variant.weak_from_this().lock();  // against eviction
    improvement_ = std::async(std::launch::async, [this, &variant, held, symbols]() mutable {
      const auto until_done = std::move(held);
      load(variant, best_plan(variant, symbols, residency_->target));
    });
  }
  return improvement_;
}

}  // namespace reprise
