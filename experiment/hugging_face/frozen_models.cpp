#include <lockstep/experiment/hugging_face/frozen_models.h>
#include <lockstep/experiment/hugging_face/model_folder.h>

namespace lockstep {

FrozenModelFolder::FrozenModelFolder(const FrozenModelSource& source, const ModelTraits& trained)
    : prefix(source.prefix), folder(source.folder), model(outline_model(read_model_config(folder), {})) {
  const ModelTraits& own = model.traits;
  const bool sees_later_tokens = own.task != Task::causal_lm;
  if (own.inputs != trained.inputs || sees_later_tokens != (trained.task != Task::causal_lm))
    fail(Category::config, "{} does not read the kind of input that the trained model does", source.folder);
  if (own.vocabulary != trained.vocabulary) {
    fail(Category::config, "{} has a vocabulary of {} tokens, but the trained model has one of {}",
         source.folder, own.vocabulary, trained.vocabulary);
  }
}

std::unique_ptr<Model> build_model_in_folder(const std::string& folder, const Scope& root) {
  return build_model(read_model_config(folder), root);
}

WeightSource with_frozen_models(WeightSource trained, std::span<const FrozenModelFolder> models) {
  for (const FrozenModelFolder& frozen : models) {
    trained = [others = std::move(trained), own = folder_weights(frozen.folder, frozen.model),
               prefix = frozen.prefix](LogicalTensor tensor, const Rectangle& rectangle, float* values) {
      if (!tensor.name.starts_with(prefix)) return others(tensor, rectangle, values);
      tensor.name.erase(0, prefix.size());
      own(tensor, rectangle, values);
    };
  }
  return trained;
}

}  // namespace lockstep
