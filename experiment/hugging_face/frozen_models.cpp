#include <lockstep/data/files/model_cache.h>
#include <lockstep/data/tokenizer/tokenizer_files.h>
#include <lockstep/experiment/config.h>
#include <lockstep/experiment/hugging_face/added_tokens.h>
#include <lockstep/experiment/hugging_face/frozen_models.h>
#include <lockstep/experiment/hugging_face/model_folder.h>

namespace lockstep {

namespace {

Settings config_of_frozen(const FrozenModelSource& source, const TrainedModel& trained) {
  if (source.folder.empty()) return trained.config;
  const std::filesystem::path folder = model_in(find_model(expand_home(source.folder)));
  Settings config = read_model_config(folder);
  if (!source.takes_trained_vocabulary || !trained.tokenizer) return config;
  const std::string ours = TokenizerFiles::of_folder(*trained.tokenizer).identity();
  const std::string theirs = TokenizerFiles::of_folder(folder).identity();
  if (ours.empty() || theirs.empty()) return config;
  if (ours != theirs) {
    fail(Category::config,
         "{} has another tokenizer than {}, so the same ids are other tokens to it\n"
         "If tokens were added, name a model that has them too, such as a merged export.",
         source.folder, trained.tokenizer->string());
  }
  Settings resized = with_vocabulary(config, trained.outline.traits.vocabulary);
  resized.inherit(config);
  return resized;
}

}  // namespace

FrozenModelFolder::FrozenModelFolder(const FrozenModelSource& source, const TrainedModel& of_trained)
    : prefix(source.prefix),
      folder(source.folder.empty() ? of_trained.folder : model_in(find_model(expand_home(source.folder)))),
      is_start(source.folder.empty()),
      config(config_of_frozen(source, of_trained)),
      model(outline_model(config, {})) {
  model.stored_vocabulary = is_start ? of_trained.outline.stored_vocabulary : stored_vocabulary_of(*folder);
  const ModelTraits& trained = of_trained.outline.traits;
  const ModelTraits& own = model.traits;
  const bool sees_later_tokens = own.task != Task::causal_lm;
  if (own.inputs != trained.inputs || sees_later_tokens != (trained.task != Task::causal_lm))
    fail(Category::config, "{} does not read the kind of input that the trained model does", source.folder);
  if (own.vocabulary != trained.vocabulary) {
    fail(Category::config, "{} has a vocabulary of {} tokens, but the trained model has one of {}",
         source.folder, own.vocabulary, trained.vocabulary);
  }
}

WeightSource with_frozen_models(WeightSource trained, std::span<const FrozenModelFolder> models,
                                uint64_t seed) {
  for (const FrozenModelFolder& frozen : models) {
    trained = [others = std::move(trained),
               own = frozen.is_start ? starting_weights(frozen.folder, seed, frozen.model)
                                     : folder_weights(*frozen.folder, frozen.model),
               prefix = frozen.prefix](LogicalTensor tensor, const Rectangle& rectangle, float* values) {
      if (!tensor.name.starts_with(prefix)) return others(tensor, rectangle, values);
      tensor.name.erase(0, prefix.size());
      own(tensor, rectangle, values);
    };
  }
  return trained;
}

}  // namespace lockstep
