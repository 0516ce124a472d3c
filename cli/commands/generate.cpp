#include <algorithm>
#include <cctype>
#include <filesystem>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/generator.h"
#include "cli/input_files.h"
#include "cli/result_files.h"
#include "runtime/support/error.h"

namespace reprise::cli {
namespace {

/// Ids with commas or spaces between them, in brackets or not, as Python prints a list, or a
/// tokenizer a batch of one.
void add_ids(std::string list, std::vector<int32_t>& ids) {
  require(list.find(",,") == std::string::npos, Status::kInvalidArgument,
          "an id is missing between two commas");
  std::ranges::replace_if(list, [](unsigned char c) { return std::isspace(c) != 0; }, ',');
  std::vector<std::string> words = split(list, ',');
  while (!words.empty() && words.front().starts_with('[') && words.back().ends_with(']')) {
    const std::string whole = join(words, ",");
    words = split(std::string_view(whole).substr(1, whole.size() - 2), ',');
  }
  for (const std::string& word : words)
    ids.push_back(static_cast<int32_t>(parse_whole(word, 0, INT32_MAX)));
}

Flag ids_flag(const char* name, std::vector<int32_t>& target, const char* help) {
  const auto store = [&target](const std::string& list) { add_ids(list, target); };
  return {.name = name, .value_name = "ID,...", .help = help, .store = store, .repeats = true};
}

/// The shell splits `--ids 1, 2` in two, and the 2 would be taken for a file.
void refuse_stray_ids(const std::vector<std::string>& inputs) {
  for (const std::string& word : inputs) {
    require(word.find_first_not_of("0123456789,]") != std::string::npos ||
                std::filesystem::exists(word),
            Status::kInvalidArgument,
            "'{}' is not a file; write a list of ids with no spaces, or in quotes", word);
  }
}

/// Prints ids as they come, on one line.
struct IdPrinter {
  size_t count = 0;
  std::exception_ptr failure;

  static void on_token(rp_sequence* sequence, int32_t token, void* user) {
    IdPrinter& printer = *static_cast<IdPrinter*>(user);
    try {
      print_part(text(printer.count++ > 0 ? ",{}" : "{}", token));
    } catch (...) {
      printer.failure = std::current_exception();
      rp_sequence_cancel(sequence);
    }
  }
};

/// A row for each of the tokens from `first` on: the logits that it was sampled from.
Tensor logits_along(const Generator& generator, const std::vector<int32_t>& tokens, size_t first) {
  const size_t width = rp_generator_vocabulary_size(generator.get());
  Tensor rows(DType::kFloat32,
              {static_cast<int64_t>(tokens.size() - first), static_cast<int64_t>(width)});
  const Generator::Sequence owner = generator.make_sequence(std::span(tokens).first(first));
  rp_sequence* const sequence = owner.get();
  for (size_t at = first; at < tokens.size(); ++at) {
    float* row = rows.data_as<float>() + (at - first) * width;
    check(rp_generator_step(generator.get(), &sequence, 1, row, width));
    check(rp_sequence_append(sequence, &tokens[at], 1));
  }
  return rows;
}

class Generate : public Command {
 public:
  const char* name() const override { return "generate"; }
  const char* summary() const override { return "Continue a list of token ids with a decoder"; }

  Flags flags() override {
    Flag model = model_argument(path_);
    model.help = "A decoder's ONNX file, or an exporter's folder";
    return Flags{model, ids_flag("--ids", prompt_, "The prompt. After an encoder, it is optional"),
                 whole_flag("--max-new-tokens", max_new_tokens_, 0, kMostTokens, "Default: 64")} +
           input_flags(inputs_) + sampling_.flags() +
           Flags{whole_flag("--num-beams", num_beams_, 1, 1024,
                            "Default: the model's, or 1 when sampling"),
                 ids_flag("--stop", stop_tokens_, "Tokens that end the output"),
                 text_flag("--language", "NAME", language_,
                           "Whisper's, such as fr or french. Default: it is detected"),
                 text_flag("--task", "NAME", task_, "Whisper's: transcribe or translate"),
                 switch_flag("--ignore-eos", ignore_eos_, "Go on past the model's end of text"),
                 text_flag("--logits", "FILE", logits_file_,
                           "Also write the logits of each new token, as an .npy file"),
                 switch_flag("--stepwise", stepwise_, kStepwiseHelp),
                 switch_flag("--no-speculation", no_speculation_,
                             "Draft no tokens from the sequence's n-grams")};
  }

  Outcome execute(Options& options) override {
    refuse_stray_ids(inputs_);
    constexpr uint64_t kDefaultNewTokens = 64;
    const uint64_t wanted = max_new_tokens_.value_or(kDefaultNewTokens);
    options.set("default_max_new_tokens", std::to_string(kDefaultNewTokens));
    constexpr size_t kRoomForStartTokens = 16;
    options.set("max_length",
                std::to_string((prompt_.empty() ? kRoomForStartTokens : prompt_.size()) + wanted));
    if (stepwise_) options.set("stepwise", "true");
    if (no_speculation_) options.set("speculate", "false");
    const Generator generator(path_, options, inputs_);
    require(!prompt_.empty() || rp_generator_encoder(generator.get()) != nullptr,
            Status::kInvalidArgument, "a prompt is needed, as in --ids 1,2,3");
    const Generator::Sequence sequence = generator.make_sequence(prompt_);
    check(rp_sequence_set_task(sequence.get(), language_.value_or("").c_str(),
                               task_.value_or("").c_str()));

    IdPrinter printer;
    rp_generation generation = sampling_.generation();
    if (max_new_tokens_) generation.max_new_tokens = static_cast<int64_t>(wanted);
    const int32_t own_beams =
        generation.temperature > 0 ? 1 : rp_generator_num_beams(generator.get());
    generation.num_beams = static_cast<int32_t>(num_beams_.value_or(own_beams));
    generation.stop_tokens = stop_tokens_.data();
    generation.stop_token_count = stop_tokens_.size();
    generation.ignore_eos = ignore_eos_ ? 1 : 0;
    generation.on_token = IdPrinter::on_token;
    generation.user = &printer;
    const rp_status status = rp_sequence_generate(sequence.get(), &generation);
    if (printer.failure) std::rethrow_exception(printer.failure);
    if (status == RP_OK || printer.count > 0) print_line("");
    check(status);
    if (printer.count < wanted && rp_sequence_finish(sequence.get()) == RP_FINISH_MAX_LENGTH) {
      print_remark("warning", text("stopped after {} new tokens, at the model's limit of {}",
                                   printer.count, rp_generator_max_length(generator.get())));
    }
    if (logits_file_) {
      std::vector<int32_t> tokens(rp_sequence_tokens(sequence.get(), nullptr, 0));
      rp_sequence_tokens(sequence.get(), tokens.data(), tokens.size());
      write_result(*logits_file_, logits_along(generator, tokens, tokens.size() - printer.count),
                   Sources(path_, inputs_));
    }
    return Outcome::kSuccess;
  }

 private:
  std::string path_;
  std::vector<int32_t> prompt_, stop_tokens_;
  std::vector<std::string> inputs_;
  std::optional<uint64_t> max_new_tokens_, num_beams_;
  std::optional<std::string> logits_file_, language_, task_;
  SamplingFlags sampling_;
  bool ignore_eos_ = false;
  bool stepwise_ = false, no_speculation_ = false;
};

}  // namespace

std::unique_ptr<Command> generate_command() { return std::make_unique<Generate>(); }

}  // namespace reprise::cli
