#include <algorithm>

#include <xxhash.h>

#include <lockstep/core/base/activity.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/files/hasher.h>
#include <lockstep/data/inspect/file_survey.h>
#include <lockstep/data/weights/weight_folder.h>
#include <lockstep/train/checkpoint/fingerprint.h>

// What is hashed here, and how, is part of the checkpoint format.
namespace lockstep {
namespace {

constexpr int64_t kMostProbes = 512;

int64_t probed_sample(int64_t probe, int64_t samples) {
  const int64_t gaps = std::min(samples, kMostProbes) - 1;
  return gaps == 0 ? 0 : probe * (samples - 1) / gaps;
}

template <class T>
uint32_t hash_of(const std::vector<T>& values) {
  return std::max(1U, XXH32(values.data(), values.size() * sizeof(T), 0));
}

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

DataFingerprint DataFingerprint::of(const Dataset& data, Unreadable unreadable, const Team& team) {
  DataFingerprint fingerprint{data.samples(), data.format().input_words()};
  std::vector<int64_t> probed;
  for (const MixedSource& source : data.sources()) {
    for (int64_t probe = 0; probe < std::min(source.samples, kMostProbes); ++probe)
      probed.push_back(source.first + probed_sample(probe, source.samples));
  }
  std::vector<int32_t> sample(fingerprint.seq_len + data.format().target_words());
  const auto hashes = (data.opens_files_late() ? team : Team()).share(probed.size(), [&](size_t probe) {
    activity::beat();
    try {
      data.read(probed[probe], std::span(sample).first(fingerprint.seq_len),
                std::span(sample).subspan(fingerprint.seq_len));
      return hash_of(sample);
    } catch (const Error&) {
      if (unreadable == Unreadable::refuse) throw;
      return 0U;
    }
  });
  fingerprint.probes.assign(hashes.begin(), hashes.end());
  return fingerprint;
}

std::span<const uint32_t> DataFingerprint::probes_of(size_t source,
                                                     std::span<const MixedSource> sources) const {
  std::span rest = probes;
  const auto count_of = [&](size_t i) {
    return std::min<size_t>(rest.size(), std::min(sources[i].samples, kMostProbes));
  };
  for (size_t i = 0; i < source; ++i) rest = rest.subspan(count_of(i));
  return rest.first(count_of(source));
}

uint32_t DataFingerprint::hash() const {
  return hash_of(probes);
}

std::string DataFingerprint::describe_probe(int64_t probe, std::span<const MixedSource> sources) {
  for (const MixedSource& source : sources) {
    if (probe < std::min(source.samples, kMostProbes)) {
      return fmt::format("sample {}{}", probed_sample(probe, source.samples),
                         source.name.empty() ? "" : " of " + source.name);
    }
    probe -= std::min(source.samples, kMostProbes);
  }
  return "a sample";
}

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

ContentHashes contents_of(const Experiment& experiment) {
  activity::begin("taking the fingerprint of the data");
  ContentHashes contents;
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
  for (const FrozenModelFolder& frozen : experiment.frozen_models) {
    if (const auto hash = frozen.folder ? hash_of_weights(*frozen.folder) : std::nullopt)
      contents[kFrozenModel + frozen.prefix.substr(0, frozen.prefix.size() - 1)] = *hash;
  }
  const bool has_own_fingerprint = std::ranges::any_of(experiment.model.tensors, &LogicalTensor::is_frozen);
  if (!experiment.model_folder || has_own_fingerprint) return contents;
  // A resumed run does without weights that cannot be read, and a new one reports them when it loads them.
  if (const auto hash = hash_of_weights(*experiment.model_folder)) contents[kBaseWeights] = *hash;
  return contents;
}

}  // namespace lockstep
