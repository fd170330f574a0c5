#include <algorithm>

#include <lockstep/core/base/log.h>
#include <lockstep/experiment/gguf/gguf_export.h>
#include <lockstep/experiment/gguf/gguf_tensors.h>
#include <lockstep/experiment/gguf/gguf_tokenizer.h>
#include <lockstep/experiment/hugging_face/model_export.h>

namespace lockstep {
namespace {

constexpr int kGgmlQuantizationVersion = 2;

void check_blocks_fit(const std::vector<GgufTensor>& tensors) {
  const auto missed = std::ranges::count(tensors, true, &GgufTensor::misses_blocks);
  if (missed == 0) return;
  if (std::ranges::none_of(
          tensors, [](const GgufTensor& tensor) { return tensor.entry.encoding.blocks.has_value(); })) {
    fail(Category::config, "--quantize needs rows of a multiple of {} weights, and no matrix has those",
         kBlockWeights);
  }
  warn(fmt::format("{} matrices are not quantized, since their rows are no multiple of {} weights", missed,
                   kBlockWeights));
}

}  // namespace

void write_gguf(const ModelMetadata& metadata, const WeightSource& trained, const std::filesystem::path& path,
                GgufEncoding encoding) {
  const Tuning tuning = Tuning::read(Settings::from_json(metadata.tuning, ModelMetadata::kFileName));
  const Settings config = Settings::from_json(metadata.config, ModelMetadata::kFileName);
  const ModelOutline model = outline_model(config, tuning);
  GgufArchitecture architecture = GgufArchitecture::of(config);
  std::vector<GgufTensor> tensors;
  for (const LogicalTensor& tensor : model.tensors) {
    if (!is_adapter(tensor.name)) tensors.emplace_back(tensor, architecture, encoding);
  }
  if (architecture.copies_embedding_to_head) {
    const LogicalTensor& embedding = *std::ranges::find_if(model.tensors, &LogicalTensor::is_table);
    tensors.emplace_back(embedding, architecture, encoding).entry.name = "output.weight";
  }
  check_blocks_fit(tensors);

  GgufKeys& keys = architecture.keys;
  keys.add_count("general.file_type", encoding.file_type());
  keys.add_count("general.quantization_version", kGgmlQuantizationVersion);
  std::ranges::move(add_gguf_tokenizer(metadata, model.traits.vocabulary, keys),
                    std::back_inserter(architecture.warnings));
  const WeightSource weights = whole_weights(metadata, trained);

  std::vector<GgufWriter::Entry> entries;
  entries.reserve(architecture.rope_factors.size() + tensors.size());
  for (const auto& [name, factors] : architecture.rope_factors)
    entries.push_back({name, {std::ssize(factors)}});
  for (const GgufTensor& tensor : tensors) entries.push_back(tensor.entry);
  make_folder_of(path);
  StagedFile staged(path);
  GgufWriter writer(staged.path(), keys, std::move(entries));
  for (const auto& [name, factors] : architecture.rope_factors) writer.append(factors);
  for (const GgufTensor& tensor : tensors) tensor.write(weights, writer);
  writer.finish();
  staged.publish();
  for (const std::string& warning : architecture.warnings) warn(warning);
}

}  // namespace lockstep
