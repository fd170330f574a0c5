// What a Hugging Face folder says and Lockstep cannot honour is refused by name.

#include <filesystem>
#include <fstream>
#include <map>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <lockstep/experiment/hugging_face/base_folder.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/model_outline.h>
#include <lockstep/tools/generate/generation_config.h>

namespace lockstep {
namespace {

using FolderFiles = std::map<std::string, std::string>;

// The message with which `generate`, `embed` or `predict` would refuse such a folder, if any.
std::string refusal_of_folder(const std::string& config, FolderFiles files = {}) {
  const auto folder = std::filesystem::path(testing::TempDir()) / fmt::format("lockstep-folder-{}", getpid());
  files["config.json"] = "{" + config + "}";
  for (const auto& [name, text] : files) {
    create_directories((folder / name).parent_path());
    std::ofstream(folder / name) << text;
  }
  std::string message;
  try {
    const Settings settings = read_model_config(folder);
    const ModelTraits model = outline_model(settings, {}).traits;
    check_folder(folder, settings, model, /*trains=*/false);
    if (model.task == Task::causal_lm) read_generation_config(folder, {}, model.vocabulary);
  } catch (const Error& error) {
    message = error.message;
  }
  remove_all(folder);
  return message;
}

const std::string kLlamaFolder = R"("model_type": "llama", "num_hidden_layers": 1)";
const std::string kBertFolder = R"("model_type": "bert", "num_hidden_layers": 1)";
const std::string kEmbedderFolder = kBertFolder + R"(, "architectures": ["BertModel"])";

std::string name_in(const std::string& entry) {
  return entry.substr(1, entry.find('"', 1) - 1);
}

TEST(Folder, RefusesConfigKeysThatMayChangeTheModel) {
  for (const std::string entry :
       {R"("auto_map": {"AutoModel": "own.Model"})", R"("is_causal": false)", R"("pruned_heads": {"0": [1]})",
        R"("rope_interleaved": true)", R"("final_logit_softcapping": 30)", R"("sliding_window": 64)",
        R"("num_beams": 4)", R"("architectures": ["LlamaForTokenClassification"])", R"("id2label": ["a"])"})
    EXPECT_THAT(refusal_of_folder(fmt::format("{}, {}", kLlamaFolder, entry)),
                testing::HasSubstr(name_in(entry)));
}

TEST(Folder, PassesTheKeysThatPublishedModelsCarry) {
  EXPECT_EQ(refusal_of_folder(kLlamaFolder + R"(, "is_llama_config": true, "rope_interleaved": false,
      "unsloth_version": "2025.1", "transformers.js_config": {}, "sliding_window": null, "num_beams": 1,
      "architectures": ["LLaMAForCausalLM"], "max_length": 20, "pruned_heads": {})"),
            "");
  EXPECT_EQ(refusal_of_folder(kBertFolder + R"(, "directionality": "bidi", "pooler_fc_size": 768,
      "_num_labels": 2, "output_past": true, "architectures": ["BertForPreTraining"])"),
            "");
}

TEST(Folder, RefusesHeadsThatItWouldRunAsAnother) {
  for (const char* head : {"TokenClassification", "MultipleChoice", "QuestionAnswering"}) {
    EXPECT_THAT(refusal_of_folder(fmt::format(R"({}, "architectures": ["BertFor{}"])", kBertFolder, head)),
                testing::HasSubstr("set model.task"));
  }
}

TEST(Folder, RefusesAnAdapterBesideTheModel) {
  EXPECT_THAT(refusal_of_folder(kLlamaFolder, {{"adapter_config.json", "{}"}}), testing::HasSubstr("PEFT"));
}

TEST(Folder, RefusesWaysOfGeneratingThatItLacks) {
  const auto refusal = [](const std::string& entries) {
    return refusal_of_folder(kLlamaFolder, {{"generation_config.json", "{" + entries + "}"}});
  };
  for (const std::string entry :
       {R"("num_beams": 2)", R"("typical_p": 0.9, "do_sample": true)", R"("stop_strings": ["a"])",
        R"("forced_eos_token_id": 2)", R"("sequence_bias": [[[1], 2.0]])", R"("penalty_alpha": 0.6)",
        R"("suppress_tokens": [32000])", R"("bad_words_ids": [[]])", R"("repetition_penalty": 0)"})
    EXPECT_THAT(refusal(entry), testing::HasSubstr(name_in(entry)));
  EXPECT_EQ(refusal(R"("typical_p": 0.9, "num_beams": 1, "length_penalty": 2, "_from_model_config": true)"),
            "");
}

TEST(Folder, RefusesImageProcessorsThatItCannotFollow) {
  for (const std::string entry :
       {R"("image_processor_type": "DonutImageProcessor")", R"("resample": 1)", R"("do_pad": true)",
        R"("do_flip_channel_order": true)", R"("image_std": [0, 1, 1])"}) {
    EXPECT_THAT(
        refusal_of_folder(R"("model_type": "resnet")", {{"preprocessor_config.json", "{" + entry + "}"}}),
        testing::HasSubstr(name_in(entry)));
  }
  const char* nested = R"({"image_processor": {"size": {"shortest_edge": 8, "longest_edge": 9}}})";
  EXPECT_THAT(refusal_of_folder(R"("model_type": "resnet")", {{"processor_config.json", nested}}),
              testing::HasSubstr("longest_edge"));
}

TEST(Folder, RefusesSentenceSettingsThatWouldGiveOtherVectors) {
  const auto expect_refusal = [](const FolderFiles& files, const char* word) {
    EXPECT_THAT(refusal_of_folder(kEmbedderFolder, files), testing::HasSubstr(word));
  };
  expect_refusal(
      {{"config_sentence_transformers.json", R"({"prompts": {"q": "q: "}, "default_prompt_name": "q"})"},
       {"1_Pooling/config.json", R"({"include_prompt": false})"}},
      "include_prompt");
  expect_refusal({{"config_sentence_transformers.json", R"({"default_prompt_name": "lost"})"}},
                 "prompts.lost");
  expect_refusal({{"config_sentence_transformers.json", R"({"model_type": "SparseEncoder"})"}},
                 "SparseEncoder");
  expect_refusal({{"sentence_bert_config.json", R"({"do_lower_case": true})"},
                  {"tokenizer_config.json", R"({"do_lower_case": false})"}},
                 "do_lower_case");
  expect_refusal({{"sentence_bert_config.json", R"({"query_length": 32})"}}, "query_length");
  expect_refusal({{"modules.json", R"([{"type": "sentence_transformers.models.Pooling", "path": "p"},
                                       {"type": "sentence_transformers.models.LayerNorm", "path": "n"}])"},
                  {"p/config.json", "{}"}},
                 "mean+LayerNorm");
}

}  // namespace
}  // namespace lockstep
