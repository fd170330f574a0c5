#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/data/datasets/agreement.h>
#include <lockstep/data/datasets/arrays/array_dataset.h>
#include <lockstep/experiment/hugging_face/image_processor.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/hugging_face/model_record.h>

namespace lockstep {
namespace {

constexpr const char* kColumnsKey = "input_columns";
constexpr const char* kClassesKey = "target_classes";
constexpr const char* kUint8Key = "uint8_images";

// As transformers names a class that has no name.
std::string unnamed_class(size_t index) {
  return fmt::format("LABEL_{}", index);
}

void take_new_names(DataNeeds::Names& own, const DataNeeds::Names& names, std::string_view kind) {
  if (has_all_names(own.list, names.list)) return;
  notice(fmt::format("{} has other {} than {}, and the model takes them on", names.source, kind, own.source));
  own = {with_new_names(std::move(own.list), names.list), names.source};
}

}  // namespace

ModelRecord ModelRecord::of(const Settings& config, const std::filesystem::path& source) {
  using Texts = std::vector<std::string>;
  const Settings keys;  // a copy, since what is read of the original joins the resolved config
  keys.inherit(config);
  const std::string name = source.empty() ? "model.id2label" : source.string();
  ModelRecord record{.source = source,
                     .columns = {keys.get<Texts>(kColumnsKey, {}), name},
                     .classes = {class_names_in(keys, std::ssize(keys.keys_of("id2label"))), name}};
  if (record.classes.list.size() < 2) record.classes.list = keys.get<Texts>(kClassesKey, {});
  if (!record.classes.list.empty() && record.classes.list[0] == unnamed_class(0)) record.classes.list.clear();
  if (keys.has(kNormalisationKey)) {
    const Settings inputs = keys.section(kNormalisationKey);
    const ArrayOptions steps = ArrayOptions::read(inputs);
    record.normalisation = {steps.unpack, steps.scale,    steps.mean, steps.std, inputs.find<bool>(kUint8Key),
                            steps.resize, steps.resample, steps.crop};
  }
  // The processor is what transformers follows, so it wins.
  if (!source.empty() && !keys.has("vocab_size") && !keys.has("text_config")) {
    if (auto processor = read_image_processor(source)) {
      if (record.normalisation) processor->unpack = record.normalisation->unpack;
      record.normalisation = std::move(processor);
    }
  }
  return record;
}

void ModelRecord::learn_columns(const DataNeeds::Names& names) {
  if (names.list.empty()) return;
  if (columns.list.size() != names.list.size() ||
      (are_column_numbers(columns.list) && !has_all_names(columns.list, names.list))) {
    columns = names;
  } else if (!are_column_numbers(names.list)) {
    take_new_names(columns, names, "columns");
  }
}

void ModelRecord::learn_classes(const DataNeeds::Names& names, const ModelTraits& model) {
  if (names.list.empty()) return;
  // A regressor's one output is the number of a class, however many there are.
  const bool ranks = model.outputs == 1 && model.task == Task::regression;
  const size_t room = ranks ? names.list.size() : std::max<size_t>(model.outputs, 2);
  if (names.list.size() > room) {
    fail(Category::config, "{} has {} classes, but model.num_labels is {}\nSet it to {}, or leave it out.",
         names.source, names.list.size(), model.outputs, names.list.size());
  }
  if (ranks ? has_all_names(classes.list, names.list) : classes.list.size() == room)
    return take_new_names(classes, names, "classes");
  classes = names;
  while (classes.list.size() < room) classes.list.push_back(unnamed_class(classes.list.size()));
}

void ModelRecord::forget_other_head(const ModelTraits& model) {
  const int64_t count = std::ssize(classes.list);
  if (model.outputs == 1 ? model.task != Task::regression && count != 2 : count != model.outputs)
    classes.list.clear();
}

void ModelRecord::check_tokenizer(const Dataset& data) const {
  const std::optional<std::string> theirs = data.tokenizer();
  const std::filesystem::path& folder = tokenizer || tokenizer_folder.empty() ? source : tokenizer_folder;
  if (!theirs || folder.empty()) return;
  const std::string own = tokenizer ? tokenizer->identity() : TokenizerFiles::of_folder(folder).identity();
  if (own.empty() || own == *theirs) return;
  const bool needs_export = tokenizer && own != "bytes";
  fail(Category::data,
       "the data was made with another tokenizer than the model's\n{} records {}, and {} has {}\n"
       "Run lockstep prepare again with --tokenizer {}.",
       data.first_file(), *theirs, folder.string(), own,
       needs_export ? "and the run's model folder, or an export of it"
       : tokenizer  ? own
                    : folder.string());
}

std::vector<std::string> ModelRecord::output_names(const ModelTraits& model) const {
  if (model.outputs > 1) return classes.list;
  if (model.task == Task::regression || classes.list.empty()) return {};
  return {classes.list.back()};
}

std::string ModelRecord::config_patch(const ModelTraits& model) const {
  using nlohmann::json;
  const auto unless_empty = [](const auto& list) { return list.empty() ? json() : json(list); };
  const auto if_known = [](const auto& value) { return value ? json(*value) : json(); };
  json patch{{kColumnsKey, unless_empty(columns.list)},
             {kClassesKey, model.outputs == 1 ? unless_empty(classes.list) : json()}};
  if (normalisation) {
    patch[kNormalisationKey] = {
        {"unpack", if_known(normalisation->unpack)},
        {"scale", if_known(normalisation->scale)},
        {"mean", unless_empty(normalisation->mean)},
        {"std", unless_empty(normalisation->std)},
        {"resize", unless_empty(normalisation->resize)},
        {"resample", normalisation->resize.empty() ? json() : json(name_of(normalisation->resample))},
        {"crop", unless_empty(normalisation->crop)},
        {kUint8Key, if_known(normalisation->has_uint8_images)}};
  }
  return patch.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace lockstep
