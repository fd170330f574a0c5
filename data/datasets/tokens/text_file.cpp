#include <lockstep/data/datasets/sample_array.h>
#include <lockstep/data/datasets/tokens/text_file.h>
#include <lockstep/data/hdf5/prepared_format.h>

namespace lockstep {

TextFile::TextFile(std::string path, const TextSource& source, const TextRules& rules, OpenFiles& files)
    : path_(std::move(path)) {
  const auto lock = lock_hdf5();
  const Hdf5Id file = open_hdf5_file(files.at(path_).path());
  const auto chosen = [&](const std::optional<std::string>& given,
                          const char* usual = nullptr) -> std::optional<std::string> {
    if (given) return *given == kNoTextDataset ? std::nullopt : given;
    if (usual != nullptr && H5Lexists(file, usual, H5P_DEFAULT) > 0) return usual;
    return std::nullopt;
  };
  const auto add_texts = [&](const TextDatasets& names) {
    texts_.emplace_back(file, path_, names, rules, files);
  };
  const TextOptions& options = source.options;
  const DataNeeds& needs = rules.needs;
  add_texts({.tokens = source.inputs,
             .mask = chosen(options.attention_mask, "attention_mask"),
             .types = chosen(options.token_types, kTokenTypesDataset),
             .labels = needs.targets == DataNeeds::Targets::tokens ? chosen(source.targets) : std::nullopt});

  if (needs.inputs == DataNeeds::Inputs::text_pair) {
    const std::optional<std::string> pairs = chosen(options.pairs, kPairsDataset);
    if (!pairs) {
      fail(Category::data,
           "{} has no dataset /{}, and this task needs a second text for each row\n"
           "Name its dataset with data.pairs, or give `lockstep prepare sentences` its field with --pair.\n"
           "To train a classifier, set model.num_labels.",
           path_, kPairsDataset);
    }
    add_texts({.tokens = *pairs, .mask = chosen(options.pair_attention_mask, "pair_attention_mask")});
    if (texts_.back().samples() != samples()) {
      fail(Category::data, "{} has {} rows, but {} has {}", texts_.back().tokens().where(),
           texts_.back().samples(), texts_.front().tokens().where(), samples());
    }
  }
  if (needs.targets == DataNeeds::Targets::label || needs.targets == DataNeeds::Targets::values) {
    labels_.emplace(path_, LabelOptions{source.targets.value_or("labels"), source.label_offset}, samples(),
                    needs, files);
  }
}

FileReads TextFile::reads() const {
  FileReads reads;
  for (const TextRows& rows : texts_) {
    for (Hdf5Array* array : rows.arrays()) reads.push_back({array, rows.stride()});
  }
  if (labels_) reads.push_back(labels_->array().reads());
  return reads;
}

int64_t TextFile::read(int64_t sample, std::span<int32_t> tokens, std::span<int32_t> types,
                       std::span<int32_t> targets) {
  const int64_t length = texts_.front().read(sample, tokens, types, targets);
  if (texts_.size() > 1) texts_.back().read(sample, tokens.last(tokens.size() / 2), {}, {});
  if (labels_) labels_->read(sample, targets);
  return length;
}

}  // namespace lockstep
