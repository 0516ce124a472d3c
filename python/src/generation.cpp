// The classes under reprise.Generator. Tokens wait in a queue, so only a mask needs the GIL.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <reprise/generate.h>

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "request.h"
#include "token_mask.h"

namespace reprise::python {
namespace {

using Tokens = std::vector<int32_t>;
using Scores = std::vector<std::pair<int32_t, float>>;
/// New tokens, and rows of log-probabilities, which may be one token ahead.
using News = std::pair<Tokens, std::vector<Scores>>;

struct Generator {
  Handle<rp_generator> handle;

  std::optional<Model> part(rp_model* (*which)(rp_generator*)) const {
    rp_model* model = which(handle.get());
    if (model == nullptr) return std::nullopt;
    return Model(Handle<rp_model>(handle, model), nullptr);
  }
};

/// What one generation has made and Python has not yet taken.
class Progress {
 public:
  explicit Progress(const std::optional<TokenMask::Function>& mask) : mask_(mask) {}

  static void add(rp_sequence* /*sequence*/, int32_t token, void* user) {
    auto& self = *static_cast<Progress*>(user);
    const std::scoped_lock lock(self.mutex_);
    self.news_.first.push_back(token);
    self.latest_ = token;
    self.changed_.notify_all();
  }

  static void add_logprobs(rp_sequence* /*sequence*/, const rp_token_score* logprobs, size_t count,
                           void* user) {
    auto& self = *static_cast<Progress*>(user);
    const std::scoped_lock lock(self.mutex_);
    Scores& row = self.news_.second.emplace_back();
    for (const auto [token, score] : std::span(logprobs, count)) row.emplace_back(token, score);
  }

  static void fill_mask(rp_sequence* sequence, uint32_t* mask, size_t words, void* user) {
    const auto& self = *static_cast<Progress*>(user);
    if (self.mask_) self.mask_->fill(sequence, self.latest_, {mask, words});
  }

  static void finish(rp_sequence* /*sequence*/, rp_status status, void* user) {
    auto& self = *static_cast<Progress*>(user);
    const std::scoped_lock lock(self.mutex_);
    self.end_.emplace(status, status == RP_OK ? "" : rp_last_error());
    self.changed_.notify_all();
  }

  /// Nothing after the last token. It may be empty, so that Python can see to its signals.
  std::optional<News> take() {
    constexpr std::chrono::milliseconds kPatience(50);
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kPatience, [this] { return !news_.first.empty() || end_; });
    if (!news_.first.empty() || !end_) return std::exchange(news_, {});
    if (end_->status != RP_OK && end_->status != RP_CANCELLED) throw Failure(*end_);
    return std::nullopt;
  }

  bool has_ended() {
    const std::scoped_lock lock(mutex_);
    return end_.has_value();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  News news_;
  std::optional<Failure> end_;
  // Only the callbacks use these.
  std::optional<TokenMask> mask_;
  std::optional<int32_t> latest_;
};

class Sequence {
 public:
  Sequence(const Generator& generator, const Inputs& encoder_inputs) {
    std::optional<Request> request;
    const std::optional<Model> encoder = generator.part(rp_generator_encoder);
    require(encoder || nb::len(encoder_inputs) == 0, "the model has no encoder to give inputs to");
    if (encoder) request.emplace(*encoder, encoder_inputs);
    const WithoutGil unlocked;
    if (request) request->wait();
    handle_ = make(rp_sequence_release, rp_sequence_create, generator.handle.get(),
                   request ? request->tensors() : nullptr, request ? request->size() : 0);
  }
  explicit Sequence(Handle<rp_sequence> handle) : handle_(std::move(handle)) {}
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence() {
    const WithoutGil unlocked;
    rp_sequence_cancel(get());
    rp_sequence_wait(get());  // its callbacks use progress_
  }

  rp_sequence* get() const { return handle_.get(); }

  Tokens tokens() const {
    Tokens all(rp_sequence_tokens(get(), nullptr, 0));
    all.resize(std::min(all.size(), rp_sequence_tokens(get(), all.data(), all.size())));
    return all;
  }

  void start(rp_generation generation, const std::optional<TokenMask::Function>& mask) {
    require(!progress_ || progress_->has_ended(), "the sequence is generating");
    progress_ = std::make_shared<Progress>(mask);
    if (mask) generation.on_mask = Progress::fill_mask;
    generation.on_token = Progress::add;
    generation.on_finish = Progress::finish;
    generation.user = progress_.get();
    try {
      check_without_gil([&] { return rp_sequence_start(get(), &generation); });
    } catch (const Failure&) {
      progress_ = nullptr;
      throw;
    }
  }

  std::optional<News> take() const {
    require(!TokenMask::is_being_filled(), "allowed_tokens cannot wait for a generation");
    const std::shared_ptr<Progress> progress = progress_;
    if (!progress) return std::nullopt;
    const WithoutGil unlocked;
    std::optional<News> news = progress->take();
    if (!news) rp_sequence_wait(get());
    return news;
  }

 private:
  std::shared_ptr<Progress> progress_;
  Handle<rp_sequence> handle_;
};

Tensor logits_of(const Generator& generator, const std::vector<Sequence*>& sequences) {
  std::vector<rp_sequence*> handles;
  for (const Sequence* sequence : sequences)
    handles.push_back(sequence != nullptr ? sequence->get() : nullptr);
  const Dims shape{std::ssize(handles),
                   static_cast<int64_t>(rp_generator_vocabulary_size(generator.handle.get()))};
  Tensor logits =
      Tensor::from(rp_array_empty, pool_of(cpu()), RP_FLOAT32, shape.size(), shape.data(), nullptr);
  check(rp_generator_step(generator.handle.get(), handles.data(), handles.size(),
                          static_cast<float*>(logits->data), logits->count));
  return logits;
}

void start(Sequence& sequence, int64_t max_new_tokens, float temperature, int32_t top_k,
           float top_p, float min_p, float repetition_penalty, float presence_penalty,
           float frequency_penalty, const Scores& logit_bias, uint64_t seed,
           const Tokens& stop_tokens, bool ignore_eos, int32_t num_beams,
           std::optional<int32_t> logprobs, const std::optional<TokenMask::Function>& mask) {
  std::vector<rp_token_score> biases;
  for (const auto& [token, bias] : logit_bias) biases.push_back({token, bias});
  sequence.start({.struct_size = sizeof(rp_generation),
                  .max_new_tokens = max_new_tokens,
                  .temperature = temperature,
                  .top_k = top_k,
                  .top_p = top_p,
                  .repetition_penalty = repetition_penalty,
                  .seed = seed,
                  .stop_tokens = stop_tokens.data(),
                  .stop_token_count = stop_tokens.size(),
                  .ignore_eos = ignore_eos ? 1 : 0,
                  .min_p = min_p,
                  .presence_penalty = presence_penalty,
                  .frequency_penalty = frequency_penalty,
                  .num_beams = num_beams,
                  .logit_bias = biases.data(),
                  .logit_bias_count = biases.size(),
                  .on_logprobs = logprobs ? Progress::add_logprobs : nullptr,
                  .top_logprobs = logprobs.value_or(0)},
                 mask);
}

void bind_sequences(nb::class_<Sequence>& sequences) {
  sequences.def(nb::init<const Generator&, const Inputs&>(), "generator"_a, "encoder_inputs"_a)
      .def(
          "append",
          [](Sequence& self, const Tokens& tokens) {
            check(rp_sequence_append(self.get(), tokens.data(), tokens.size()));
          },
          "tokens"_a, kBlocks)
      .def(
          "truncate",
          [](Sequence& self, size_t length) { check(rp_sequence_truncate(self.get(), length)); },
          "length"_a, kBlocks)
      .def(
          "set_task",
          [](Sequence& self, const nb::bytes& language, const nb::bytes& task) {
            check_without_gil([&self, language = c_text(language), task = c_text(task)] {
              return rp_sequence_set_task(self.get(), language, task);
            });
          },
          "language"_a, "task"_a)
      .def("tokens", &Sequence::tokens, kBlocks)
      .def(
          "fork",
          [](const Sequence& self) {
            return new Sequence(make(rp_sequence_release, rp_sequence_fork, self.get()));
          },
          nb::rv_policy::take_ownership)
      .def("start", start, nb::kw_only(), "max_new_tokens"_a, "temperature"_a, "top_k"_a, "top_p"_a,
           "min_p"_a, "repetition_penalty"_a, "presence_penalty"_a, "frequency_penalty"_a,
           "logit_bias"_a, "seed"_a, "stop_tokens"_a, "ignore_eos"_a, "num_beams"_a,
           "logprobs"_a.none(), "mask"_a.none())
      .def("take", &Sequence::take)
      .def(
          "cancel", [](Sequence& self) { rp_sequence_cancel(self.get()); }, kBlocks)
      .def(
          "finish", [](Sequence& self) { return static_cast<int>(rp_sequence_finish(self.get())); },
          kBlocks);
}

}  // namespace

void bind_generation(nb::module_& module) {
  nb::class_<Generator> generators(module, "LoadedGenerator");
  nb::class_<Sequence> sequences(module, "LiveSequence");
  bind_sequences(sequences);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(TokenMask::stop_all));
  generators
      .def(
          "__init__",
          [](Generator* self, const nb::bytes& path, const Options& options) {
            new (self) Generator{make(rp_generator_release, rp_generator_load, c_text(path),
                                      make_options(options, nullptr).get())};
          },
          "path"_a, "options"_a)
      .def("decoder", [](const Generator& self) { return self.part(rp_generator_decoder).value(); })
      .def("encoder", [](const Generator& self) { return self.part(rp_generator_encoder); })
      .def("vocabulary_size",
           [](const Generator& self) { return rp_generator_vocabulary_size(self.handle.get()); })
      .def("max_length",
           [](const Generator& self) { return rp_generator_max_length(self.handle.get()); })
      .def("num_beams",
           [](const Generator& self) { return rp_generator_num_beams(self.handle.get()); })
      .def("is_in_place",
           [](const Generator& self) { return rp_generator_is_in_place(self.handle.get()) != 0; })
      .def("kv_cache_bytes",
           [](const Generator& self) {
             return std::tuple(rp_generator_kv_cache_used_bytes(self.handle.get()),
                               rp_generator_kv_cache_bytes(self.handle.get()));
           })
      .def("sampling",
           [](const Generator& self) {
             rp_generation own = RP_GENERATION_DEFAULTS;
             check(rp_generator_sampling(self.handle.get(), &own));
             return std::tuple(own.temperature, own.top_k, own.top_p, own.min_p,
                               own.repetition_penalty);
           })
      .def("logits", logits_of, "sequences"_a, kBlocks);
}

}  // namespace reprise::python
