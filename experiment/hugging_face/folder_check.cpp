#include <algorithm>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/experiment/hugging_face/folder_check.h>
#include <lockstep/experiment/hugging_face/folder_keys.h>
#include <lockstep/experiment/hugging_face/image_processor.h>
#include <lockstep/experiment/hugging_face/sentence_folder.h>

namespace lockstep {
namespace {

// For each class that Lockstep exports, those of transformers whose folders hold the same function or part of
// it. A program's own model decides for itself what it reads.
const std::vector<std::string>* classes_like(const ModelTraits& traits) {
  static const std::vector<std::vector<std::string>> kFamilies{
      {"GPT2LMHeadModel", "GPT2Model"},
      {"LlamaForCausalLM", "LlamaModel"},
      {"MistralForCausalLM", "MistralModel"},
      {"Qwen2ForCausalLM", "Qwen2Model"},
      {"Qwen3ForCausalLM", "Qwen3Model"},
      {"BertForMaskedLM", "BertForSequenceClassification", "BertModel", "BertForPreTraining"},
      {"ResNetForImageClassification", "ResNetModel", "ResNetBackbone"}};
  const auto family = std::ranges::find_if(kFamilies, [&](const std::vector<std::string>& classes) {
    return std::ranges::count(classes, traits.folders.architecture) > 0;
  });
  return family == kFamilies.end() ? nullptr : &*family;
}

}  // namespace

bool has_foreign_head(const Settings& model, const ModelTraits& traits) {
  const std::vector<std::string>* known = classes_like(traits);
  const Setting* named = model.as_written("architectures");
  if (known == nullptr || named == nullptr || named->children.empty()) return false;
  return std::ranges::count(*known, lower_case(named->children[0].text), lower_case) == 0;
}

void check_folder(const std::filesystem::path& folder, const Settings& model, const ModelTraits& traits,
                  bool trains) {
  if (exists(folder / "adapter_config.json")) {
    fail(Category::data,
         "{} has a PEFT adapter beside its model, which transformers would apply and Lockstep would not\n"
         "Merge it with PEFT's merge_and_unload, or move adapter_config.json away.",
         folder.string());
  }
  if (traits.task == Task::embedding) check_sentence_settings(folder);
  if (traits.inputs != Inputs::tokens) read_image_processor(folder);  // for its refusals
  if (classes_like(traits) == nullptr) return;
  refuse_unread_keys(model, FolderFile::config);
  if (!has_foreign_head(model, traits)) return;
  if (is_set_by_user(model, "task") && (trains || traits.task == Task::embedding)) return;
  model.refuse("architectures",
               fmt::format("Lockstep does not have that class, and would run it as {}. To train the layers "
                           "below its head for another task, set model.task",
                           traits.folders.architecture));
}

}  // namespace lockstep
