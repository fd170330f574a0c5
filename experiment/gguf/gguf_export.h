#pragma once

#include <lockstep/experiment/gguf/gguf_format.h>
#include <lockstep/experiment/hugging_face/model_metadata.h>
#include <lockstep/experiment/hugging_face/weight_source.h>

namespace lockstep {

/// Writes a model for llama.cpp, with its adapters merged, a few megabytes at a time. The file appears whole
/// or not at all. A model that llama.cpp would not run as we do is refused.
void write_gguf(const ModelMetadata& metadata, const WeightSource& trained, const std::filesystem::path& path,
                GgufEncoding encoding);

}  // namespace lockstep
