#include "engine/generation/decoder_prompt.h"

#include <algorithm>
#include <cctype>

#include "runtime/support/error.h"

namespace reprise {
namespace {

/// The English names of Whisper's languages, with its codes for them.
constexpr std::string_view kLanguageCodes =
    ",afrikaans=af,albanian=sq,amharic=am,arabic=ar,armenian=hy,assamese=as,azerbaijani=az,"
    "bashkir=ba,basque=eu,belarusian=be,bengali=bn,bosnian=bs,breton=br,bulgarian=bg,"
    "burmese=my,cantonese=yue,castilian=es,catalan=ca,chinese=zh,croatian=hr,czech=cs,"
    "danish=da,dutch=nl,english=en,estonian=et,faroese=fo,finnish=fi,flemish=nl,french=fr,"
    "galician=gl,georgian=ka,german=de,greek=el,gujarati=gu,haitian=ht,haitian creole=ht,"
    "hausa=ha,hawaiian=haw,hebrew=he,hindi=hi,hungarian=hu,icelandic=is,indonesian=id,"
    "italian=it,japanese=ja,javanese=jw,kannada=kn,kazakh=kk,khmer=km,korean=ko,lao=lo,"
    "latin=la,latvian=lv,letzeburgesch=lb,lingala=ln,lithuanian=lt,luxembourgish=lb,"
    "macedonian=mk,malagasy=mg,malay=ms,malayalam=ml,maltese=mt,mandarin=zh,maori=mi,"
    "marathi=mr,moldavian=ro,moldovan=ro,mongolian=mn,myanmar=my,nepali=ne,norwegian=no,"
    "nynorsk=nn,occitan=oc,panjabi=pa,pashto=ps,persian=fa,polish=pl,portuguese=pt,punjabi=pa,"
    "pushto=ps,romanian=ro,russian=ru,sanskrit=sa,serbian=sr,shona=sn,sindhi=sd,sinhala=si,"
    "sinhalese=si,slovak=sk,slovenian=sl,somali=so,spanish=es,sundanese=su,swahili=sw,"
    "swedish=sv,tagalog=tl,tajik=tg,tamil=ta,tatar=tt,telugu=te,thai=th,tibetan=bo,turkish=tr,"
    "turkmen=tk,ukrainian=uk,urdu=ur,uzbek=uz,valencian=ca,vietnamese=vi,welsh=cy,yiddish=yi,"
    "yoruba=yo,";

std::string_view code_for(std::string_view language) {
  const std::string entry = text(",{}=", language);
  const size_t at = kLanguageCodes.find(entry);
  if (at == std::string_view::npos) return language;
  const std::string_view rest = kLanguageCodes.substr(at + entry.size());
  return rest.substr(0, rest.find(','));
}

int32_t language_token(const GenerationConfig& config, const std::string& language) {
  std::string name = language;
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  const auto found =
      config.languages.find(name.starts_with("<|") ? name : text("<|{}|>", code_for(name)));
  require(found != config.languages.end(), Status::kInvalidArgument,
          "the model has no language '{}'; give a code such as 'fr', or a name such as 'french'",
          language);
  return found->second;
}

int32_t task_token(const GenerationConfig& config, const std::string& task) {
  std::vector<std::string> known;
  for (const auto& [name, token] : config.tasks) {
    if (name == task) return token;
    known.push_back(name);
  }
  fail(Status::kInvalidArgument, "the model has no task '{}', only {}", task, join(known));
}

std::vector<int32_t> any_language(const GenerationConfig& config) {
  std::vector<int32_t> tokens;
  for (const auto& [name, token] : config.languages) tokens.push_back(token);
  return tokens;
}

void add_forced_ids(const GenerationConfig& config, DecoderPrompt& prompt) {
  const auto language = config.forced_decoder_ids.find(1);
  if (!config.languages.empty() &&
      (language == config.forced_decoder_ids.end() || !language->second))
    prompt.push_back(any_language(config));
  for (const auto& [position, token] : config.forced_decoder_ids) {
    if (!token || position == 0) continue;
    // An English-only Whisper may list an open language, which it then goes without.
    if (position != std::ssize(prompt) && !config.forced_decoder_ids.contains(position - 1)) break;
    prompt.push_back({*token});
  }
}

}  // namespace

DecoderPrompt decoder_prompt_for(const GenerationConfig& config, const SpeechTask& asked) {
  require(!config.languages.empty() || (asked.language.empty() && asked.task.empty()),
          Status::kInvalidArgument,
          "a language or a task is for a multilingual Whisper, and this model's files list none");
  if (!config.start_token) return {};
  const std::string& language = asked.language.empty() ? config.language : asked.language;
  const std::string& task = asked.task.empty() ? config.task : asked.task;
  DecoderPrompt prompt{{*config.start_token}};
  if (language.empty() && task.empty()) {
    add_forced_ids(config, prompt);
  } else {
    prompt.push_back(language.empty() ? any_language(config)
                                      : std::vector{language_token(config, language)});
    if (!task.empty() || !config.tasks.empty())
      prompt.push_back({task_token(config, task.empty() ? "transcribe" : task)});
  }
  if (config.no_timestamps_token && prompt.back() != std::vector{*config.no_timestamps_token})
    prompt.push_back({*config.no_timestamps_token});
  return prompt;
}

}  // namespace reprise
