// The classes under reprise.Generator. Tokens wait in a queue, so the batch never needs the GIL.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <reprise/generate.h>

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "request.h"

namespace reprise::python {
namespace {

using Tokens = std::vector<int32_t>;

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
  static void add(rp_sequence* /*sequence*/, int32_t token, void* user) {
    auto& self = *static_cast<Progress*>(user);
    const std::scoped_lock lock(self.mutex_);
    self.tokens_.push_back(token);
    self.changed_.notify_all();
  }

  static void finish(rp_sequence* /*sequence*/, rp_status status, void* user) {
    auto& self = *static_cast<Progress*>(user);
    const std::scoped_lock lock(self.mutex_);
    self.end_.emplace(status, status == RP_OK ? "" : rp_last_error());
    self.changed_.notify_all();
  }

  /// Nothing after the last token. It may be empty, so that Python can see to its signals.
  std::optional<Tokens> take() {
    constexpr std::chrono::milliseconds kPatience(50);
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kPatience, [this] { return !tokens_.empty() || end_; });
    if (!tokens_.empty() || !end_) return std::exchange(tokens_, {});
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
  Tokens tokens_;
  std::optional<Failure> end_;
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

  void start(rp_generation generation) {
    require(!progress_ || progress_->has_ended(), "the sequence is generating");
    progress_ = std::make_shared<Progress>();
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

  std::optional<Tokens> take() const {
    const std::shared_ptr<Progress> progress = progress_;
    if (!progress) return std::nullopt;
    const WithoutGil unlocked;
    std::optional<Tokens> tokens = progress->take();
    if (!tokens) rp_sequence_wait(get());
    return tokens;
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
          "start",
          [](Sequence& self, int64_t max_new_tokens, float temperature, int32_t top_k, float top_p,
             float repetition_penalty, uint64_t seed, const Tokens& stop_tokens, bool ignore_eos) {
            self.start({sizeof(rp_generation), max_new_tokens, temperature, top_k, top_p,
                        repetition_penalty, seed, stop_tokens.data(), stop_tokens.size(),
                        ignore_eos ? 1 : 0});
          },
          "max_new_tokens"_a, "temperature"_a, "top_k"_a, "top_p"_a, "repetition_penalty"_a,
          "seed"_a, "stop_tokens"_a, "ignore_eos"_a)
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
      .def("is_in_place",
           [](const Generator& self) { return rp_generator_is_in_place(self.handle.get()) != 0; })
      .def("sampling",
           [](const Generator& self) {
             rp_generation own = RP_GENERATION_DEFAULTS;
             check(rp_generator_sampling(self.handle.get(), &own));
             return std::tuple(own.temperature, own.top_k, own.top_p, own.repetition_penalty);
           })
      .def("logits", logits_of, "sequences"_a, kBlocks);
}

}  // namespace reprise::python
