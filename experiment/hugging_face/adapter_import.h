#pragma once

#include <lockstep/experiment/hugging_face/weight_source.h>

// `finetune.lora.from`: a PEFT folder whose adapter is trained further.
namespace lockstep {

/// Lays what that folder says under the section `finetune`, and refuses a kind of adapter that is not plain
/// LoRA. A run that has a checkpoint does without the folder, if its config has the keys.
void inherit_from_adapter(const Settings& finetune);

/// The frozen tensors that `model.adapter` holds whole, such as a head. They were trained, and so are again.
std::vector<std::string> saved_with_adapter(const ModelOutline& model);

/// Takes the tensors of `model.adapter` from there, and all others from `base`. Refuses by name one that the
/// folder has too many or in another shape. An adapter that it lacks starts fresh.
WeightSource with_adapter(WeightSource base, const ModelOutline& model);

}  // namespace lockstep
