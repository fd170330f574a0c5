#include <lockstep/core/base/log.h>
#include <lockstep/data/datasets/agreement.h>
#include <lockstep/data/inspect/file_survey.h>
#include <lockstep/experiment/batch/model_checks.h>
#include <lockstep/experiment/experiment.h>
#include <lockstep/experiment/hugging_face/adapter_import.h>
#include <lockstep/experiment/hugging_face/added_tokens.h>
#include <lockstep/experiment/hugging_face/base_folder.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/open_data.h>
#include <lockstep/nn/losses/objective.h>

namespace lockstep {
namespace {

// Without a loss, only what the model reads.
DataNeeds needs_of(const ModelTraits& model, std::optional<Loss::Targets> loss) {
  using Targets = DataNeeds::Targets;
  DataNeeds needs{arrays_for(model.inputs), Targets::none,     model.outputs,
                  model.vocabulary,         model.token_types, model.channels};
  if (model.inputs == Inputs::tokens) needs.inputs = DataNeeds::Inputs::text;
  if (model.task == Task::causal_lm) needs.inputs = DataNeeds::Inputs::sequence;
  if (loss == Loss::Targets::pairs) needs.inputs = DataNeeds::Inputs::text_pair;

  if (loss == Loss::Targets::classes) needs.targets = Targets::label;
  if (loss == Loss::Targets::values && model.task != Task::autoencoder) needs.targets = Targets::values;
  if (model.task == Task::causal_lm || (model.task == Task::masked_lm && loss))
    needs.targets = Targets::tokens;
  return needs;
}

// For a checkpoint that does not record them. Its run's files may be gone.
DataNeeds::Names columns_of_training(const DataConfig& data) {
  try {
    return columns_in_files(data.train, data.array_inputs());
  } catch (const Error&) {
    return {};
  }
}

int32_t find_document_end(const Config& config, const Dataset* data, int64_t vocabulary) {
  if (config.data.document_end >= vocabulary)
    config.settings.section("data").refuse("document_end",
                                           fmt::format("the vocabulary has only {} tokens", vocabulary));
  if (config.data.document_end) return *config.data.document_end;
  if (data == nullptr) return 0;  // for a plan, any will do
  if (const std::optional<int32_t> recorded = data->end_of_text()) return *recorded;
  config.settings.section("data").refuse_missing("document_end",
                                                 "The files do not record which token ends a document.");
}

}  // namespace

int64_t tokens_in(const SampleFormat& format) {
  return is_floating(format.inputs.dtype) ? 0 : format.inputs.elements();
}

int64_t size_in_tokens(const SampleFormat& format) {
  return tokens_in(format) > 0 ? tokens_in(format) : ceil_div(format.inputs.elements(), int64_t{16} * 16 * 3);
}

Experiment::Experiment(Config given, Purpose purpose, Data data, std::optional<ModelRecord> trained)
    : config(std::move(given)),
      purpose(purpose),
      model_folder(complete_model_keys(data, /*has_begun=*/trained.has_value())),
      record(trained ? std::move(*trained) : ModelRecord::of(config.model, model_folder.value_or(""))),
      model(read_model(data)) {
  if (model_folder && !trained) {
    check_folder(*model_folder, config.model, model.traits, purpose == Purpose::train);
    if (purpose == Purpose::train && train_new_head(*model_folder, model, config)) model = read_model(data);
    const std::vector<std::string> saved = saved_with_adapter(model);
    std::ranges::copy(saved, std::back_inserter(config.tuning.trainable));
    if (!saved.empty()) model = read_model(data);
    if (purpose == Purpose::train && adds_tokens && train_vocabulary(model, config)) model = read_model(data);
  }
  record.tokenizer_folder = find_tokenizer_folder(config.model).value_or("");
  if (purpose == Purpose::train && needs.takes_preferences && config.tuning.lora &&
      config.tuning.lora->dropout > 0)
    notice("a loss on preferences turns all dropout off, as in TRL");
  const Settings finetune = config.settings.section("finetune");
  config.tuning.check(model.tensors, finetune);
  config.optimizer.check(model.tensors);
  if (purpose == Purpose::train && model.parameters(/*only_trained=*/true) == 0)
    finetune.refuse("freeze", "that leaves nothing to train");
  if (needs_one_pass() && config.train.batch_size == 0)
    config.settings.section("train").refuse_missing(
        "batch_size", fmt::format("The result of {} depends on it.", coupling->cause));
  if (data == Data::given_later) return;

  config.data.check_keys_for(needs.inputs);
  if (purpose != Purpose::predict) config.data.check_keys_for_loss(needs);
  if (data == Data::open) {
    open_files();
  } else {
    if (model.traits.inputs != Inputs::tokens && !model.input_shape)
      config.model.refuse_missing("input_shape", "Without the data, only it tells a sample's shape.");
    train_format = format_without_data(config.data, needs, model.input_shape.value_or(Shape()));
    if (!config.data.eval.empty()) eval_format = train_format;
    check_layout_independence(*this, *train_format, /*training=*/true);
  }
  if (train_format) check_format(*train_format);
  if (eval_format && eval_format != train_format) check_format(*eval_format);
  if (config.data.isolate_documents)
    document_end =
        find_document_end(config, (train_data ? train_data : eval_data).get(), model.traits.vocabulary);
  if (train_data) settle_length();
}

std::optional<std::filesystem::path> Experiment::complete_model_keys(Data data, bool has_begun) {
  if (data == Data::open && purpose != Purpose::predict && !has_begun) choose_head(config, main_split());
  adds_tokens = make_room_for_tokens(config.model, base_folder_of(config.model));
  return inherit_from_folder(config.model, has_begun ? SideFiles::skip : SideFiles::read);
}

ModelOutline Experiment::read_model(Data data) {
  Blueprint blueprint{
      .options = {.tuning = config.tuning,
                  .group_of = std::bind_front(&OptimizerConfig::group_of, &config.optimizer)}};
  if (data == Data::open) {
    blueprint.options.shape_of_data = [&](Inputs inputs) {
      return sample_shape(config.data, main_split(), inputs);
    };
  }
  const std::unique_ptr<Model> built = build_model(config.model, blueprint);
  ModelOutline outline(*built, blueprint, config.model);
  if (model_folder && find_tokenizer_folder(config.model))
    outline.stored_vocabulary = stored_vocabulary_of(*model_folder);
  coupling = blueprint.coupling;
  const Objective objective(*built, config.loss, blueprint);
  const Loss& loss = objective.loss();
  const bool has_loss = purpose != Purpose::predict;
  needs = needs_of(built->traits(), has_loss ? std::optional(loss.targets) : std::nullopt);
  if (has_loss) {
    coupling = blueprint.coupling;
    if (loss.range == Loss::Range::probabilities) needs.values = DataNeeds::Values::probabilities;
    if (loss.range == Loss::Range::distribution) needs.values = DataNeeds::Values::distribution;
    needs.takes_preferences = loss.on_preferences != nullptr;
    needs.takes_negatives = loss.takes_negatives;
    has_perplexity =
        needs.targets == DataNeeds::Targets::tokens && !needs.takes_preferences && !loss.distillation;
    frozen_models.clear();
    for (const FrozenModelSource& source : blueprint.frozen_models)
      frozen_models.emplace_back(source,
                                 TrainedModel{config.model, outline, model_folder, tokenizer_folder()});
  }
  if (built->traits().folders.is_multimodal && !model_folder) {
    config.model.refuse("model_type",
                        "that is for folders with a vision model. For fresh weights, add _text to it");
  }
  if (built->traits().inputs == Inputs::tokens) needs.padding = config.model.find<int64_t>("pad_token_id");
  return outline;
}

// Readers match each file to these names. Where the model has none, the files must agree with each other.
void Experiment::settle_names() {
  const DataConfig& data = config.data;
  const bool trains = purpose == Purpose::train;
  const std::vector<std::string>& files = data.files(main_split());
  if (are_arrays(needs.inputs)) {
    if (trains) record.learn_columns(columns_in_files(files, data.array_inputs()));
    if (!trains && record.tokenizer && record.columns.list.empty())
      record.columns = columns_of_training(data);
    needs.columns =
        record.columns.list.empty() ? columns_in_files(data.eval, data.array_inputs()) : record.columns;
  }
  record.forget_other_head(model.traits);
  if (needs.targets != DataNeeds::Targets::label && needs.targets != DataNeeds::Targets::values) return;
  if (trains) record.learn_classes(classes_in_files(files, data.labels().dataset), model.traits);
  needs.classes =
      record.classes.list.empty() ? classes_in_files(data.eval, data.labels().dataset) : record.classes;
}

void Experiment::open_files() {
  settle_names();
  if (model.traits.task == Task::embedding) settle_sentences(model_folder, purpose == Purpose::train, config);
  settle_normalisation(config.data, record, purpose == Purpose::train, needs);
  const auto open = [&](DataSplit split) {
    std::unique_ptr<Dataset> data = open_data(config.data, split, needs);
    refuse_unread_data(*this, split);
    return data;
  };
  if (purpose == Purpose::train) {
    train_data = open(DataSplit::train);
    train_format = train_data->format();
    train_rows = look_at(*train_data, /*training=*/true);
  }
  if (!config.data.eval.empty()) set_eval_data(open(DataSplit::eval));
  for (const SourceConfig& source : config.data.eval_sources) {
    DataConfig own = config.data;
    own.eval = source.files;
    const int64_t first = eval_sources.empty() ? 0 : eval_sources.back().first + eval_sources.back().samples;
    eval_sources.push_back({source.name, first, open_data(own, DataSplit::eval, needs)->samples()});
  }
  if (train_data && eval_data) check_same_tokenizer(*train_data, *eval_data);
}

void Experiment::set_eval_data(std::shared_ptr<const Dataset> data) {
  eval_data = std::move(data);
  eval_format = eval_data->format();
  eval_rows = look_at(*eval_data, /*training=*/false);
}

RowStatistics Experiment::look_at(const Dataset& data, bool training) {
  check_layout_independence(*this, data.format(), training);
  if (purpose != Purpose::predict) data.check_truncation();
  const RowStatistics rows = RowStatistics::of(data, row_end());
  if (packs(rows)) needs_padding = find_need_for_padding(*this, data.format());
  return rows;
}

// Rows that are nearly full stay padded, since cuDNN's attention takes only those.
bool Experiment::packs(const RowStatistics& rows) const {
  return rows.real_share < 0.9 && !needs_padding;
}

void Experiment::check_format(const SampleFormat& format) const {
  const ModelTraits& traits = model.traits;
  const Shape& shape = format.inputs.shape;
  if (const std::optional<Shape>& wanted = model.input_shape) {
    // Values may come flat, but the same axes in another order would be flattened otherwise.
    const bool is_exact = traits.inputs == Inputs::images || shape.size() == wanted->size();
    if (is_exact ? shape == *wanted : element_count(shape) == element_count(*wanted)) return;
    fail(Category::data, "the samples of data.{} have the shape {}, but model.input_shape is {}",
         format == train_format ? "train" : "eval", to_string(shape), to_string(*wanted));
  }
  for (const FrozenModelFolder& frozen : frozen_models) {
    const ModelTraits& own = frozen.model.traits;
    if (own.learned_positions && shape.back() > own.positions)
      fail(Category::config, "the sequence length (data.seq_len) is {}, but {} has {} positions",
           shape.back(), frozen.folder.value_or("the model").string(), own.positions);
  }
  if (traits.positions == 0 || tokens_in(format) == 0 || shape.back() <= traits.positions) return;
  const std::string problem = fmt::format("the sequence length (data.seq_len) is {}, but model.{} is {}",
                                          shape.back(), traits.positions_key, traits.positions);
  if (traits.learned_positions) fail(Category::config, "{}", problem);
  warn(problem);
}

void Experiment::settle_length() {
  if (config.data.shuffle) train_data->warn_if_slow_to_shuffle();
  const TrainConfig& train = config.train;
  if (train.epochs) end_position = *train.epochs * train_data->samples();
  steps = train.steps ? *train.steps : ceil_div(end_position, train.batch_size);
  decay_steps_is_given = config.schedule.decay_steps.has_value();
  if (!decay_steps_is_given) config.resolve_decay_steps(steps);
}

void Experiment::settle_precision(DeviceKind device) {
  if (config.precision_is_open) config.resolve_precision(automatic_precision(device, config.model));
}

int64_t Experiment::samples_in_a_step() const {
  const bool is_free = purpose == Purpose::predict && !(coupling && coupling->in_evaluation);
  return config.train.batch_size > 0 && !is_free ? config.train.batch_size : eval_data->samples();
}

bool Experiment::needs_one_pass() const {
  return coupling && !config.train.allow_accumulation &&
         (purpose == Purpose::train || coupling->in_evaluation);
}

std::optional<std::filesystem::path> Experiment::tokenizer_folder() const {
  const std::optional<std::filesystem::path> own = find_tokenizer_folder(config.model);
  return own ? own : model_folder;
}

LayerOptions Experiment::layer_options() const {
  decltype(LayerOptions::model_in_folder) build_frozen;
  if (purpose != Purpose::predict) {
    build_frozen = [this](const FrozenModelSource& source, const Scope& root) {
      return build_model(std::ranges::find(frozen_models, source.prefix, &FrozenModelFolder::prefix)->config,
                         root);
    };
  }
  return {.precision = config.precision,
          .vendor_dropout = config.cuda.cudnn_dropout,
          .tuning = config.tuning,
          .group_of = std::bind_front(&OptimizerConfig::group_of, &config.optimizer),
          .shape_of_data = [this](Inputs /*inputs*/) { return model.input_shape.value(); },
          .model_in_folder = build_frozen};
}

std::string Experiment::description() const {
  const auto millions = [&](bool only_trained) {
    return static_cast<double>(model.parameters(only_trained)) / 1e6;
  };
  const bool has_frozen = std::ranges::any_of(model.tensors, &LogicalTensor::is_frozen);
  return fmt::format("{}, {:.2f}M parameters{}, {}", model.traits.folders.architecture, millions(false),
                     has_frozen ? fmt::format(" of which {:.2f}M are trained", millions(true)) : "",
                     config.precision_name());
}

void check_tokenizers(const Experiment& experiment) {
  const bool training_records_one = experiment.train_data && experiment.train_data->tokenizer();
  if (const auto& data = training_records_one ? experiment.train_data : experiment.eval_data)
    experiment.record.check_tokenizer(*data);
}

}  // namespace lockstep
