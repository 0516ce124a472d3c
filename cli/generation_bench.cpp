#include "cli/generation_bench.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "cli/console.h"
#include "runtime/support/error.h"

namespace reprise::cli {
namespace {

/// When a sequence's tokens reached its callback.
using Arrivals = std::vector<Clock::time_point>;

struct Listener {
  Arrivals* arrivals;
  const std::atomic<bool>* all_have_started;

  static void on_token(rp_sequence* /*sequence*/, int32_t /*token*/, void* user) {
    const Listener& listener = *static_cast<Listener*>(user);
    listener.arrivals->push_back(Clock::now());
    listener.all_have_started->wait(false);  // or it might end before the others begin
  }
};

/// The mean time of a step while the batch is whole: from the last first token to the first end.
/// It is 0 if there is no such step.
double step_time(const std::vector<Arrivals>& arrivals) {
  const Arrivals& latest =
      *std::ranges::max_element(arrivals, {}, [](const Arrivals& times) { return times.front(); });
  auto end = Clock::time_point::max();
  for (const Arrivals& times : arrivals) end = std::min(end, times.back());
  if (end <= latest.front()) return 0;
  const auto last = std::ranges::lower_bound(latest, end);
  return Microseconds(*last - latest.front()).count() / static_cast<double>(last - latest.begin());
}

/// Means over one batch, in microseconds.
struct Trial {
  double first_token = 0;
  double token = 0;
  Clock::time_point earliest = Clock::time_point::max();
};

using Prompts = std::vector<std::vector<int32_t>>;

Prompts random_prompts(const Generator& generator, size_t count, size_t length,
                       std::mt19937& dice) {
  const auto vocabulary = static_cast<int32_t>(rp_generator_vocabulary_size(generator.get()));
  std::uniform_int_distribution<int32_t> any_token(0, vocabulary - 1);
  Prompts prompts(count, std::vector<int32_t>(length));
  for (std::vector<int32_t>& prompt : prompts)
    std::ranges::generate(prompt, [&] { return any_token(dice); });
  return prompts;
}

Trial run_trial(const Generator& generator, const Prompts& prompts, rp_generation generation) {
  std::vector<Arrivals> arrivals(prompts.size());
  std::atomic<bool> all_have_started = false;
  std::vector<Listener> listeners;
  for (Arrivals& times : arrivals) {
    times.reserve(generation.max_new_tokens);
    listeners.push_back({&times, &all_have_started});
  }
  std::vector<Generator::Sequence> sequences;
  sequences.reserve(prompts.size());
  generation.on_token = Listener::on_token;

  const Clock::time_point start = Clock::now();
  for (const std::vector<int32_t>& prompt : prompts)
    sequences.push_back(generator.make_sequence(prompt));
  const auto begin = sequences.size() == 1 ? rp_sequence_generate : rp_sequence_start;
  all_have_started = sequences.size() == 1;
  rp_status status = RP_OK;
  for (size_t row = 0; row < sequences.size() && status == RP_OK; ++row) {
    generation.user = &listeners[row];
    status = begin(sequences[row].get(), &generation);
  }
  all_have_started = true;
  all_have_started.notify_all();
  check(status);
  for (const Generator::Sequence& sequence : sequences) check(rp_sequence_wait(sequence.get()));

  Trial trial{.token = step_time(arrivals)};
  const auto count = static_cast<double>(arrivals.size());
  for (const Arrivals& times : arrivals) {
    trial.earliest = std::min(trial.earliest, times.front());
    trial.first_token += Microseconds(times.front() - start).count() / count;
  }
  return trial;
}

/// Waits for the kernels of a whole batch's step, without which its sequences would take turns.
void compile_step(const Generator& generator, const Prompts& first_tokens) {
  std::vector<Generator::Sequence> owners;
  std::vector<rp_sequence*> batch;
  for (const std::vector<int32_t>& token : first_tokens)
    batch.push_back(owners.emplace_back(generator.make_sequence(token)).get());
  std::vector<float> logits(batch.size() * rp_generator_vocabulary_size(generator.get()));
  for (int step = 0; step < 2; ++step) {
    check(rp_generator_step(generator.get(), batch.data(), batch.size(), logits.data(),
                            logits.size()));
    for (rp_sequence* sequence : batch)
      check(rp_sequence_append(sequence, first_tokens[0].data(), 1));
  }
}

double median(std::vector<Trial>& trials, double Trial::* figure) {
  std::ranges::sort(trials, {}, figure);
  const double middle =
      (trials[(trials.size() - 1) / 2].*figure + trials[trials.size() / 2].*figure) / 2;
  return std::round(middle * 1e3) / 1e3;
}

}  // namespace

Flags GenerationBench::flags() {
  Flags dependent =
      Flags{whole_flag("--prompt-length", prompt_length_, 1, kMostTokens, "Default: 192"),
            whole_flag("--new-tokens", new_tokens_, 1, kMostTokens, "Default: 128"),
            whole_flag("--batch", batch_, 1, 1024, "Sequences at once. Default: 1"),
            switch_flag("--stepwise", stepwise_, kStepwiseHelp)} +
      sampling_.flags();
  for (Flag& flag : dependent) {
    flag.help = "With --generate. " + flag.help;
    flag.store = [this, name = flag.name, store = flag.store](const std::string& word) {
      dependent_flag_ = name;
      store(word);
    };
  }
  return Flags{switch_flag("--generate", generate_, "Time text generation with a decoder")} +
         dependent;
}

bool GenerationBench::is_wanted() const {
  require(generate_ || dependent_flag_.empty(), Status::kInvalidArgument, "{} needs --generate",
          dependent_flag_);
  return generate_;
}

Json GenerationBench::run(const std::string& path, Options& options,
                          const std::vector<std::string>& encoder_inputs, Seconds duration) const {
  const uint64_t length = prompt_length_.value_or(192);
  const uint64_t new_tokens = new_tokens_.value_or(128);
  const uint64_t batch = batch_.value_or(1);
  options.set("max_sequences", std::to_string(batch));
  options.set("max_length", std::to_string(length + new_tokens));
  options.set("speculate", "false");  // a random prompt says nothing of how often it pays
  if (stepwise_) options.set("stepwise", "true");
  const Generator generator(path, options, encoder_inputs);
  require(length + new_tokens <= rp_generator_max_length(generator.get()), Status::kBadRequest,
          "{} + {} tokens do not fit: the model's limit is {}", length, new_tokens,
          rp_generator_max_length(generator.get()));

  rp_generation generation = sampling_.generation();
  generation.max_new_tokens = static_cast<int64_t>(new_tokens);
  generation.ignore_eos = 1;
  std::mt19937 dice;
  const auto trial = [&] {
    return run_trial(generator, random_prompts(generator, batch, length, dice), generation);
  };
  show_progress("generating for the first time");
  const Clock::time_point first_token = trial().earliest;
  const double ready_s =
      seconds_since_process_start() - Seconds(Clock::now() - first_token).count();

  show_progress("timing");
  if (batch > 1 && new_tokens > 1)
    compile_step(generator, random_prompts(generator, batch, 1, dice));
  for (const auto warm = Clock::now() + warm_up_for(duration); Clock::now() < warm;) trial();
  std::vector<Trial> trials;
  for (const auto end = Clock::now() + duration; trials.empty() || Clock::now() < end;)
    trials.push_back(trial());

  const double token_us = median(trials, &Trial::token);
  const auto if_later_tokens = [&](double figure) { return token_us > 0 ? Json(figure) : Json(); };
  return {{"model", path},
          {"device", rp_model_device(generator.decoder())},
          {"device_name", rp_model_device_name(generator.decoder())},
          {"in_place", rp_generator_is_in_place(generator.get()) != 0},
          {"prompt_length", length},
          {"new_tokens", new_tokens},
          {"batch", batch},
          {"ready_s", ready_s},
          {"runs", trials.size()},
          {"first_token_us", median(trials, &Trial::first_token)},
          {"token_us", if_later_tokens(token_us)},
          {"tokens_per_s", if_later_tokens(1e6 * static_cast<double>(batch) / token_us)},
          {"counters", counters_of(generator.decoder())}};
}

void GenerationBench::print_report(const Json& report) {
  const auto word = [&](const char* key) { return report.at(key).get<std::string>(); };
  const auto number = [&](const char* key) { return report.at(key).get<double>(); };
  const auto bytes = [&](const char* key) { return describe_bytes(report.at("counters").at(key)); };
  print("device       {} ({})", word("device"), word("device_name"));
  print("sequences    {} of {} + {} tokens, {}; median of {} runs", number("batch"),
        number("prompt_length"), number("new_tokens"),
        report.at("in_place").get<bool>() ? "cache in place" : "step by step", number("runs"));
  print("ready        {:.3f} s from process start to first token", number("ready_s"));
  print("first token  {:.1f} us", number("first_token_us"));
  if (!report.at("token_us").is_null())
    print("later token  {:.1f} us; {:.1f} tokens/s in all", number("token_us"),
          number("tokens_per_s"));
  print("memory       weights {}, device {}", bytes("weight_bytes"), bytes("device_bytes"));
}

}  // namespace reprise::cli
