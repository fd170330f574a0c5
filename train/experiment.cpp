#include <strings.h>

#include <lockstep/core/arithmetic.h>
#include <lockstep/core/log.h>
#include <lockstep/data/file.h>
#include <lockstep/train/experiment.h>

namespace lockstep {
namespace {

std::optional<std::filesystem::path> inherit_from_folder(const Settings& model) {
  std::optional<std::string> folder = model.find<std::string>("from");
  if (!folder) return std::nullopt;
  folder = expand_home(*folder);
  if (!std::filesystem::is_directory(*folder)) {
    fail(Category::data,
         "model.from is {}, but there is no such folder\n"
         "Give a folder with config.json and safetensors weights; `hf download NAME --local-dir FOLDER` "
         "makes one.",
         *folder);
  }
  const Settings stored = read_model_config(*folder);
  const std::string stored_type = stored.get<std::string>("model_type", "");
  const std::string type = model.find<std::string>("model_type").value_or(stored_type);
  if (!stored_type.empty() && strcasecmp(type.c_str(), stored_type.c_str()) != 0) {
    model.refuse("model_type", fmt::format("{} holds a model of the type {}", *folder, stored_type));
  }
  model.inherit(stored);
  return *folder;
}

void check_length(int64_t length, const ModelTraits& model) {
  if (length <= model.positions) return;
  const std::string problem = fmt::format("the sequence length (data.seq_len) is {}, but model.{} is {}",
                                          length, model.positions_key, model.positions);
  if (model.learned_positions) fail(Category::config, "{}", problem);
  warn(problem);
}

int32_t find_document_end(const Config& config, const std::optional<TokenDataset>& data, int64_t vocabulary) {
  if (config.data.document_end >= vocabulary)
    config.settings.section("data").refuse("document_end",
                                           fmt::format("the vocabulary has only {} tokens", vocabulary));
  if (config.data.document_end) return *config.data.document_end;
  if (!data) return 0;  // for a plan, any will do
  if (const std::optional<int32_t> recorded = data->end_of_text()) return *recorded;
  config.settings.section("data").refuse_missing("document_end",
                                                 "The files do not record which token ends a document.");
}

}  // namespace

Settings read_model_config(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "config.json";
  const auto refuse_if = [&](bool holds, std::string_view problem) {
    if (holds && !exists(file)) fail(Category::data, "{} {}", folder.string(), problem);
  };
  refuse_if(!is_directory(folder),
            "is no folder\n`hf download NAME --local-dir FOLDER` makes one of a model on the Hub.");
  refuse_if(exists(folder / "adapter_config.json"),
            "is a PEFT adapter, and a whole model is needed\nExport its run without --adapter.");
  refuse_if(exists(folder / "manifest.json") || exists(folder / "checkpoints"),
            "is a checkpoint or a run, and not a model\n`lockstep export` makes a model of it.");
  return Settings::from_json(MappedFile(file).text(), file.string());
}

Experiment::Experiment(Config given, Purpose purpose, Data data)
    : config(std::move(given)),
      model_folder(inherit_from_folder(config.model)),
      model(outline_model(config.model, config.tuning)) {
  const Settings finetune = config.settings.section("finetune");
  config.tuning.check(model.tensors, finetune);
  if (purpose == Purpose::train && std::ranges::all_of(model.tensors, &LogicalTensor::is_frozen))
    finetune.refuse("freeze", "that leaves nothing to train");

  if (data == Data::leave_closed && !config.data.seq_len) {
    config.settings.section("data").refuse_missing("seq_len",
                                                   "Without the data, only it tells a sample's length.");
  }
  const auto length_of = [&](std::optional<TokenDataset>& dataset, DataSplit split) {
    return data == Data::open ? open_data(dataset, config.data, split, model.traits.vocabulary)
                              : *config.data.seq_len;
  };
  if (purpose == Purpose::train) train_length = length_of(train_data, DataSplit::train);
  if (!config.data.eval.empty()) eval_length = length_of(eval_data, DataSplit::eval);
  check_length(std::max(train_length, eval_length).value(), model.traits);
  if (config.data.isolate_documents)
    document_end = find_document_end(config, train_data ? train_data : eval_data, model.traits.vocabulary);

  if (!train_data) return;
  if (eval_data) check_same_tokenizer(*train_data, *eval_data);
  if (config.data.shuffle) train_data->warn_if_slow_to_shuffle();
  const TrainConfig& train = config.train;
  if (train.epochs) end_position = *train.epochs * train_data->samples();
  steps = train.steps ? *train.steps : ceil_div(end_position, train.batch_size);
  decay_steps_is_given = config.schedule.decay_steps.has_value();
  if (!decay_steps_is_given) config.resolve_decay_steps(steps);
}

int64_t Experiment::samples_in_a_step() const {
  return config.train.batch_size > 0 ? config.train.batch_size : eval_data.value().samples();
}

std::string Experiment::description() const {
  const auto millions = [](std::span<const LogicalTensor> tensors) {
    return static_cast<double>(count_elements(tensors)) / 1e6;
  };
  std::vector<LogicalTensor> trained = model.tensors;
  const bool has_frozen = std::erase_if(trained, std::mem_fn(&LogicalTensor::is_frozen)) > 0;
  return fmt::format("{}, {:.2f}M parameters{}, {}", model.traits.folders.architecture,
                     millions(model.tensors),
                     has_frozen ? fmt::format(" of which {:.2f}M are trained", millions(trained)) : "",
                     name_of(config.precision));
}

}  // namespace lockstep
