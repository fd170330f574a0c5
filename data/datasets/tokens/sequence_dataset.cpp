#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/data/datasets/tokens/sequence_dataset.h>
#include <lockstep/data/datasets/tokens/sequence_file.h>
#include <lockstep/data/datasets/tokens/token_dataset.h>

namespace lockstep {
namespace {

std::vector<int64_t> shares_of_sources(const std::vector<SequenceSource>& sources) {
  std::vector<double> weights(sources.size());
  std::ranges::transform(sources, weights.begin(), &SequenceSource::weight);
  expect(!weights.empty() && std::ranges::min(weights) > 0, "there are sources, with positive weights");
  std::vector<int64_t> shares = shares_of(weights);
  if (const auto none = std::ranges::find(shares, 0); none != shares.end()) {
    const SequenceSource& source = sources[none - shares.begin()];
    fail(Category::config, "the source {} would never be read: its weight {} is too small beside {}",
         source.name, source.weight, std::ranges::max(weights));
  }
  return shares;
}

class SequenceDataset final : public TokenDataset<SequenceFile> {
 public:
  explicit SequenceDataset(const std::vector<SequenceSource>& given) {
    const std::vector<int64_t> shares = shares_of_sources(given);
    std::vector<Files> opened;
    opened.reserve(given.size());
    for (const SequenceSource& source : given) opened.push_back(open_with_team(source));
    const std::optional<int64_t> seq_len = given.front().seq_len;
    seq_len_ = seq_len ? *seq_len : seq_len_of_rows(opened);
    for (size_t index = 0; index < given.size(); ++index) {
      for (const auto& file : opened[index]) file->cut(seq_len_);
      add_cut_files(std::move(opened[index]), given[index].name, shares[index]);
    }
    finish_opening();
    for (const auto& file : files()) {
      file->check_shift_of_targets();
      activity::beat();
    }
    check_chat_templates();
  }

  SampleFormat format() const override { return {{DType::i32, {seq_len_}}, {DType::i32, {seq_len_}}}; }

  void read_words(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets,
                  std::optional<Draw> /*draw*/) const override {
    expect(std::ssize(inputs) == seq_len_ && std::ssize(targets) == seq_len_, "the buffers hold one sample");
    const auto [file, row] = locate(sample);
    const auto lock = lock_files();
    file.read(row, values_, inputs, targets);
  }

  bool is_dense() const override { return std::ranges::all_of(files(), &SequenceFile::is_dense); }

  bool opens_files_late() const override { return opens_files_late_; }

  void measure(int64_t sample, RowEnd end, std::span<int32_t> lengths) const override {
    const auto [file, row] = locate(sample);
    if (file.form() == TokenRows::Form::varying_rows) {
      const auto lock = lock_files();
      lengths[0] = narrow<int32_t>(file.length_of(row, values_));
    } else if (file.is_dense() || file.form() == TokenRows::Form::stream) {
      lengths[0] = narrow<int32_t>(seq_len_);
    } else {
      Dataset::measure(sample, end, lengths);  // NOLINT(bugprone-parent-virtual-call)
    }
  }

  std::string description() const override {
    return fmt::format("{} of {} tokens in {}", count_of_samples(samples()), seq_len_,
                       mixture().value_or(describe_files()));
  }

  std::optional<std::string> mixture() const override {
    if (sources().front().name.empty()) return std::nullopt;
    int64_t period = 0;
    for (const MixedSource& source : sources()) period += source.share;
    std::vector<std::string> parts(sources().size());
    std::ranges::transform(sources(), parts.begin(), [&](const MixedSource& source) {
      return fmt::format("{} ({}) at {}/{}", source.name, count_of_samples(source.samples), source.share,
                         period);
    });
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  std::optional<int32_t> end_of_text() const override {
    std::set<int32_t> recorded;
    for (const auto& file : files()) {
      if (const auto token = file->attributes().end_of_text) recorded.insert(static_cast<int32_t>(*token));
    }
    return recorded.size() == 1 ? std::optional(*recorded.begin()) : std::nullopt;
  }

  std::set<int32_t> ends_of_turns() const override {
    std::set<int32_t> ends;
    for (const auto& file : files())
      ends.insert(file->attributes().ends_of_turns.begin(), file->attributes().ends_of_turns.end());
    return ends;
  }

  bool is_one_document(int64_t sample) const override {
    return locate(sample).first.attributes().has_chats();
  }

  void check_truncation() const override {
    const auto lock = lock_files();
    for (const MixedSource& source : sources()) check_truncation_of(source);
  }

 private:
  // Each rank checks the first file and its share of the others. Those that are unlike the first, all open.
  Files open_with_team(const SequenceSource& source) {
    constexpr size_t kFewFiles = 16;
    const std::vector<std::string> paths = paths_of(source.files);
    const auto open_one = [&](size_t i) { return std::move(open({paths[i]}, source, source.vocabulary)[0]); };
    // Ranks that find other files must still meet here. They are told so later.
    const std::vector<std::string> counts = source.team.all_gather(std::to_string(paths.size()));
    if (counts.size() == 1 || paths.size() <= kFewFiles ||
        std::ranges::count(counts, counts[0]) < std::ssize(counts))
      return open(paths, source, source.vocabulary);

    Files files(paths.size());
    files[0] = open_one(0);
    const std::vector<int64_t> tokens = source.team.share(paths.size(), [&](size_t i) {
      if (!files[i]) files[i] = open_one(i);
      return files[i]->tokens_if_like(*files[0]);
    });
    opens_files_late_ |= tokens[0] > 0;
    for (size_t i = 1; i < paths.size(); ++i) {
      if (files[i]) continue;
      files[i] = tokens[i] > 0
                     ? std::make_unique<SequenceFile>(paths[i], tokens[i], *files[0], source, open_files())
                     : open_one(i);
    }
    return files;
  }

  // Equal rows must all have it. Varying ones are padded to it, or else to the longest of them.
  static int64_t seq_len_of_rows(const std::vector<Files>& sources) {
    const SequenceFile* equal = nullptr;
    int64_t longest = 0;
    for (const Files& files : sources) {
      for (const auto& file : files) {
        longest = std::max(longest, file->own_seq_len());
        if (file->form() != TokenRows::Form::equal_rows) continue;
        if (equal == nullptr) equal = file.get();
        if (file->own_seq_len() == equal->own_seq_len()) continue;
        const TokenRows& rows = file->rows().front();
        fail(Category::data, "{} has rows of {} tokens, of which the model reads {}, but it reads {} in {}",
             rows.tokens().where(), rows.longest_row(), file->own_seq_len(), equal->own_seq_len(),
             equal->path());
      }
    }
    return equal != nullptr ? equal->own_seq_len() : longest;
  }

  // The tuned model is served with one template.
  void check_chat_templates() const {
    const SequenceFile* first = nullptr;
    for (const auto& file : files()) {
      if (!file->attributes().chat_template) continue;
      if (first == nullptr) first = file.get();
      if (file->attributes().chat_template == first->attributes().chat_template) continue;
      fail(Category::data,
           "{} and {} were made with different chat templates\nPrepare both with the same one.",
           first->path(), file->path());
    }
  }

  // Refuses a source if truncation leaves most of its rows no target, and warns if it does so to some.
  void check_truncation_of(const MixedSource& source) const {
    constexpr int64_t kMostRowsCounted = 2048;  // every rank counts, at every start
    const int64_t looks = std::min(source.samples, kMostRowsCounted);
    int64_t emptied = 0;
    std::string first;
    for (int64_t look = 0; look < looks; ++look) {
      activity::beat();
      const auto [file, row] = locate(source.first + look * source.samples / looks);
      if (file.loses_all_targets(row) && emptied++ == 0)
        first = fmt::format("row {} of {}", row, file.path());
    }
    if (emptied == 0) return;
    const std::string problem =
        fmt::format("data.truncate cuts off all targets of {} of {} {}rows, the first being {}", emptied,
                    looks, looks < source.samples ? "evenly spaced " : "", first);
    if (2 * emptied > looks)
      fail(Category::data, "{}\nRaise data.seq_len, or leave the rows with long prompts out of the data.",
           problem);
    warn(problem);
  }

  int64_t seq_len_ = 0;
  bool opens_files_late_ = false;
  mutable std::vector<int64_t> values_;
};

}  // namespace

std::unique_ptr<Dataset> open_mixture(const std::vector<SequenceSource>& sources) {
  return std::make_unique<SequenceDataset>(sources);
}

std::unique_ptr<Dataset> open_sequences(const SequenceSource& source) {
  return open_mixture({source});
}

}  // namespace lockstep
