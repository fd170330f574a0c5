#include <lockstep/core/base/activity.h>
#include <lockstep/data/files/file_pattern.h>
#include <lockstep/data/files/hasher.h>
#include <lockstep/data/inspect/file_survey.h>
#include <lockstep/data/weights/weight_folder.h>
#include <lockstep/train/checkpoint/contents.h>

// What is hashed here, and how, is part of the checkpoint format.
namespace lockstep {
namespace {

// It does not depend on how the files store the samples.
std::optional<std::string> hash_of_all_samples(const Dataset& data) {
  constexpr int64_t kMostWords = int64_t{1} << 24;
  constexpr int64_t kLeastWordsASample = 64;  // for what any read costs
  const int64_t inputs = data.format().input_words();
  std::vector<int32_t> words(inputs + data.format().target_words());
  if (data.samples() > kMostWords / std::max(std::ssize(words), kLeastWordsASample)) return std::nullopt;
  Hasher hash;
  try {
    for (int64_t sample = 0; sample < data.samples(); ++sample) {
      data.read(sample, std::span(words).first(inputs), std::span(words).subspan(inputs));
      hash.add(words);
      activity::beat();
    }
  } catch (const Error&) {
    return "";  // the sample is reported if training reaches it, and may then be repaired
  }
  return hash.hex();
}

}  // namespace

// Training changes all of a tensor, so its two ends stand for it.
std::optional<std::string> hash_of_weights(const std::filesystem::path& path) {
  constexpr size_t kEndBytes = 16 << 10;
  std::optional<WeightFolder> folder;
  try {
    folder.emplace(path);
  } catch (const Error&) {
    return std::nullopt;
  }
  Hasher hash;
  for (const StoredTensor& tensor : folder->tensors()) {
    const size_t size = std::min(kEndBytes, tensor.bytes.size());
    for (const auto end : {tensor.bytes.first(size), tensor.bytes.last(size)}) {
      hash.add(end);
      MappedFile::release(end);
    }
    activity::beat();
  }
  return hash.hex();
}

RunIdentity::Contents contents_of(const Experiment& experiment) {
  activity::begin("taking the fingerprint of the data");
  RunIdentity::Contents contents;
  const auto add_files = [&](const std::vector<std::string>& patterns, const std::string& suffix) {
    for (const auto& [name, hash] : dataset_hashes(expand_patterns(patterns)))
      contents[fmt::format("the {}{}", name, suffix)] = hash;
  };
  if (const std::optional<std::string> hash = hash_of_all_samples(*experiment.train_data)) {
    if (!hash->empty()) contents["some samples"] = *hash;
  } else {
    add_files(experiment.config.data.train, "");
    for (const SourceConfig& source : experiment.config.data.mixture)
      add_files(source.files, " of " + source.name);
  }
  const bool has_own_fingerprint = std::ranges::any_of(experiment.model.tensors, &LogicalTensor::is_frozen);
  if (!experiment.model_folder || has_own_fingerprint) return contents;
  // A resumed run does without weights that cannot be read, and a new one reports them when it loads them.
  if (const auto hash = hash_of_weights(*experiment.model_folder))
    contents[RunIdentity::kBaseWeights] = *hash;
  return contents;
}

}  // namespace lockstep
