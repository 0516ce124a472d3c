#include "engine/model.h"

#include <algorithm>
#include <cstring>

#include "engine/backends.h"
#include "graphs/passes/passes.h"
#include "loaders/onnx/lower.h"
#include "ops/codegen/device_files.h"
#include "runtime/devices/processor.h"
#include "runtime/support/interruption.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

constexpr size_t kMostIdleVariants = 64;

std::unique_ptr<Device> open_device(const Options& options, KernelCache& kernels,
                                    std::string& why_not_gpu) {
  if (options.device == Options::DeviceKind::kCpu) return open_cpu_device(options.self_check);
  try {
    return open_cuda_device(options.ordinal, options.portable, kernels);
  } catch (const Error& error) {
    // A GPU that is there but full or broken is an error even for `auto`.
    if (options.device == Options::DeviceKind::kCuda || error.status() != Status::kNoDevice) {
      fail(error.status(), "the device cuda:{} cannot be used: {}", options.ordinal, error.what());
    }
    why_not_gpu = text("; no GPU: {}", error.what());
    return open_cpu_device(options.self_check);
  }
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

bool is_ready(const std::shared_future<void>& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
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
    : options_(std::move(options)), kernels_(options_.cache_dir, device_files()) {
  std::string why_not_gpu;
  auto opening =
      std::async(std::launch::async, [&] { return open_device(options_, kernels_, why_not_gpu); });
  file_ = read();
  if (!options_.outputs.empty()) select_outputs(file_, options_.outputs);
  require_supported(file_);
  float32_nodes_ = nodes_named(file_, options_.keep_float32);
  device_ = opening.get();
  device_->mapped_files = file_.mapped_files;
  if (options_.pool) {
    require(options_.pool->processor.label == device_->label, Status::kInvalidArgument,
            "the model is on {}, but its pool is on {}", device_->label, options_.pool->processor);
    require(options_.memory_limit == 0, Status::kInvalidArgument,
            "a model with a pool has that pool's limit, and takes no memory_limit");
    device_->pool = options_.pool;
  } else if (options_.memory_limit > 0) {
    device_->pool =
        device_->pool->processor.make_pool({.limit = options_.memory_limit, .keeps_memory = false});
  }
  device_->target.external = load_external_kernels(options_);
  tuning_ = std::make_unique<TuningStore>(options_.cache_dir, [this] {
    return text("{} {} portable={}", device_->name, device_->software(), options_.portable);
  });
  log(options_.device == Options::DeviceKind::kAuto ? LogLevel::kInfo : LogLevel::kDebug,
      "using the device {} ({}){}", device_->label, device_->name, why_not_gpu);
}

Model::~Model() {
  if (improvement_.valid()) improvement_.wait();
}

Tensor Model::read_steering_input(const Request& request, int port) {
  constexpr int64_t kMostElements = 1024;
  const InputView& input = request.inputs[port];
  require(element_count(input.shape) <= kMostElements, Status::kUnsupported,
          "a shape depends on the values of the input '{}', which has over {} elements", input.name,
          kMostElements);
  Tensor values(input.dtype, {input.shape.begin(), input.shape.end()});
  if (values.count() == 0) return values;
  require(input.data != nullptr, Status::kBadRequest,
          "the values of the input '{}' decide a shape, so they must be given", input.name);
  if (input.on_device) {
    device_->copy(values.data(), input.data, values.bytes());
  } else {
    std::memcpy(values.data(), input.data, values.bytes());
  }
  return values;
}

bool Model::steers_alike(const Variant& variant, const Request& request) {
  return std::ranges::all_of(variant.steering, [&](const auto& entry) {
    const Tensor given = read_steering_input(request, entry.first);
    return given.shape() == entry.second.shape() &&
           std::memcmp(given.data(), entry.second.data(), given.bytes()) == 0;
  });
}

std::shared_ptr<Variant> Model::variant_for(const Request& request, const Variant* previous,
                                            const Dims& readings) {
  const Dims symbols = request.symbols(readings);
  const Dims ranks = ranks_of(request);
  const auto lock = lock_interruptibly(lowering_mutex_);
  const auto known = std::ranges::find_if(variants_, [&](const std::shared_ptr<Variant>& variant) {
    return variant->previous.get() == previous && variant->ranks == ranks &&
           variant->forms.inputs == request.forms && variant->guards.hold(symbols) &&
           steers_alike(*variant, request);
  });
  if (known != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, known);
    return *known;
  }
  std::shared_ptr<Variant> lowered;
  read_mapped(file_.mapped_files, [&] { lowered = lower_variant(request, previous, readings); });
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
  device_->release_constants();
}

std::shared_ptr<Variant> Model::lower_variant(const Request& request, const Variant* previous,
                                              const Dims& readings) {
  log(LogLevel::kProgress, "lowering the model");
  auto variant = std::make_shared<Variant>();
  std::vector<Dims> shapes;
  shapes.reserve(request.inputs.size());
  for (const InputView& input : request.inputs)
    shapes.emplace_back(input.shape.begin(), input.shape.end());
  Graph graph(constants_);
  Stages::Past past{{}, readings};
  if (previous != nullptr) variant->previous = previous->shared_from_this();
  for (const Variant* stage = previous; stage != nullptr; stage = stage->previous.get())
    past.ends.insert(past.ends.begin(), &stage->end.value());
  PortForms forms{request.forms};
  bool steered = previous != nullptr;
  const Evaluator::InputReader read_input = [&](int port) {
    steered = true;
    return variant->steering[port] = read_steering_input(request, port);
  };
  try {
    variant->end = lower(file_, shapes, read_input, graph, &past, &forms, options_.lowering_log);
  } catch (const Error& error) {
    const Status status = error.status();
    const bool about_sizes = status == Status::kBadRequest || status == Status::kInvalidArgument;
    if (!about_sizes && !(steered && status == Status::kInvalidModel)) throw;
    // Sizes that disagree are the request's fault only if the request had any say in them.
    const auto is_fixed = [](const Port& port) {
      return port.kind == Port::Kind::kTensor && !port.is_optional && port.dims &&
             std::ranges::count(*port.dims, -1) == 0;
    };
    const bool had_no_say =
        !steered && file_.overridable.empty() && std::ranges::all_of(file_.inputs, is_fixed);
    if (had_no_say) fail(Status::kInvalidModel, "{}", error.what());
    fail(Status::kBadRequest, "for the inputs {}: {}", request.describe(), error.what());
  }
  check_interruption();  // an importer may have taken one for a subgraph's fault
  run_passes(graph, pass_options());
  variant->program = std::make_shared<const Program>(make_program(graph.outputs, &constants_));
  variant->guards = std::move(graph.guards);
  variant->ranks = ranks_of(request);
  variant->forms = std::move(forms);
  variant->compiled.resize(variant->program->steps.size());
  ++lowerings;
  return variant;
}

void Model::blame(const Plan& plan, const StepError& error) const {
  std::vector<std::string> names;
  for (const int node : plan.program->steps.at(error.step).nodes)
    names.push_back(text("'{}'", file_.nodes[node].name));
  fail(error.status(), "{}, in {} {}", error.what(),
       names.size() == 1 ? "node" : "one of the nodes", join(names));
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

void Model::prepare(Variant& variant, const Plan& plan) {
  device_->prepare(plan);
  const std::scoped_lock lock(mutex_);
  // A generator runs passes of its own, which read weights. On a GPU, nothing later would look.
  const bool is_new = !variant.compiled.empty() && variant.compiled.front().empty();
  if (is_new) read_mapped(file_.mapped_files, [] {});
  for (size_t step = 0; step < plan.choices.size(); ++step)
    variant.compiled[step].insert(plan.choices[step]);
}

Model::ReadyPlan Model::ready_plan(Variant& variant, const Dims& symbols, bool wait_for_best) {
  bool makes_do = false;
  const Chooser choose = [&](const Problem& problem,
                             std::span<const Candidate> candidates) -> size_t {
    const size_t best = best_candidate(problem, candidates);
    const std::scoped_lock lock(mutex_);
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
      std::make_shared<const Plan>(make_plan(variant.program, symbols, device_->target, choose));
  prepare(variant, *plan);
  return {plan, makes_do ? improve_later(variant, symbols) : std::shared_future<void>()};
}

// One at a time. A runner that finds the work was for other shapes simply asks again.
std::shared_future<void> Model::improve_later(Variant& variant, const Dims& symbols) {
  const std::scoped_lock lock(mutex_);
  if (!improvement_.valid() || is_ready(improvement_)) {
    auto held = variant.weak_from_this().lock();  // against eviction
    improvement_ = std::async(std::launch::async, [this, &variant, held, symbols]() mutable {
      const auto until_done = std::move(held);
      prepare(variant, best_plan(variant, symbols, device_->target));
    });
  }
  return improvement_;
}

}  // namespace reprise
