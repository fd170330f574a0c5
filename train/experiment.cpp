#include <strings.h>

#include <lockstep/core/arithmetic.h>
#include <lockstep/core/log.h>
#include <lockstep/data/file.h>
#include <lockstep/train/experiment.h>

namespace lockstep {
namespace {

Mesh mesh_for(const Config& config, int rank, int ranks) {
  if (ranks % config.parallel.tensor != 0) {
    config.settings.section("parallel")
        .refuse("tensor",
                fmt::format("must divide the number of ranks, which is {}. Set that with mpirun -n", ranks));
  }
  return {rank, ranks, config.parallel.tensor};
}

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

void open_data(std::optional<TokenDataset>& dataset, const std::vector<std::string>& files,
               const DataConfig& data, const ModelTraits& model) {
  dataset.emplace(DataSource{.files = files,
                             .inputs = data.inputs,
                             .targets = data.targets.value_or(""),
                             .mask = data.mask.value_or(""),
                             .seq_len = data.seq_len,
                             .vocabulary = model.vocabulary});
  if (dataset->seq_len() <= model.positions) return;
  const std::string problem = fmt::format("the sequence length (data.seq_len) is {}, but model.{} is {}",
                                          dataset->seq_len(), model.positions_key, model.positions);
  if (model.learned_positions) fail(Category::config, "{}", problem);
  warn(problem);
}

}  // namespace

Settings read_model_config(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "config.json";
  return Settings::from_json(MappedFile(file).text(), file.string());
}

Experiment::Experiment(Config given, Purpose purpose, int rank, int ranks)
    : config(std::move(given)),
      mesh(mesh_for(config, rank, ranks)),
      model_folder(inherit_from_folder(config.model)),
      blueprint{.options = {.tensor = mesh.tensor, .vendor_dropout = config.cuda.cudnn_dropout}},
      model(build_model(config.model, blueprint)) {
  if (purpose == Purpose::train) {
    open_data(train_data, config.data.train, config.data, model->traits());
    if (config.data.shuffle) train_data->warn_if_slow_to_shuffle();
    const TrainConfig& train = config.train;
    if (train.epochs) end_position = *train.epochs * train_data->samples();
    steps = train.steps ? *train.steps : ceil_div(end_position, train.batch_size);
    decay_steps_is_given = config.schedule.decay_steps.has_value();
    if (!decay_steps_is_given) config.resolve_decay_steps(steps);
  }
  if (!config.data.eval.empty()) open_data(eval_data, config.data.eval, config.data, model->traits());
}

}  // namespace lockstep
