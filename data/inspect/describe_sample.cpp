#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/core/graph/tensor_spec.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/format/attributes.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/inspect/describe_file.h>
#include <lockstep/data/tokenizer/tokenizer.h>

namespace lockstep {
namespace {

constexpr int64_t kInspectedSeqLen = 64;
constexpr int64_t kMaxInspectedElements = int64_t{1} << 24;
constexpr size_t kMaxShownNumbers = 32;
constexpr std::string_view kLossOpens = "⟦";
constexpr std::string_view kLossCloses = "⟧";

/// A dataset whose rows are read as doubles, which hold any token id exactly.
struct InspectedDataset {
  InspectedDataset(hid_t file, const std::string& path, const std::string& name)
      : id(open_hdf5_dataset(file, path, name)), where(fmt::format("{}, dataset {}", path, name)) {
    std::array<hsize_t, H5S_MAX_RANK> sizes{};
    const int rank = H5Sget_simple_extent_dims(Hdf5Id(H5Dget_space(id)), sizes.data(), nullptr);
    shape.assign(sizes.begin(), sizes.begin() + std::max(rank, 0));
    if (shape.empty() || std::ranges::min(shape) <= 0) fail(Category::data, "{} has no rows", where);
    const Hdf5Id type(H5Dget_type(id));
    is_ragged = H5Tget_class(type) == H5T_VLEN && rank == 1;
    if (H5Dget_storage_size(id) == 0 && H5Pget_layout(Hdf5Id(H5Dget_create_plist(id))) != H5D_VIRTUAL) {
      fail(Category::data, "{} was never written", where);
    }
  }

  std::vector<double> read(int64_t first_row, int64_t rows) const {
    std::vector<hsize_t> start(shape.size());
    std::vector<hsize_t> count(shape.begin(), shape.end());
    start.front() = first_row;
    count.front() = rows;
    hsize_t elements = 1;
    for (const hsize_t size : count) {
      if (size > kMaxInspectedElements / elements)
        fail(Category::data, "{}: a sample is too large to show", where);
      elements *= size;
    }
    const Hdf5Check check{Category::data, "cannot read " + where + " as numbers"};
    const Hdf5Id place(check(H5Dget_space(id)));
    check(H5Sselect_hyperslab(place, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
    const Hdf5Id memory(check(H5Screate_simple(1, &elements, nullptr)));
    std::vector<double> values(elements);
    if (!is_ragged) {
      check(H5Dread(id, H5T_NATIVE_DOUBLE, memory, place, H5P_DEFAULT, values.data()));
      return values;
    }
    hvl_t row{};
    check(H5Dread(id, Hdf5Id(H5Tvlen_create(H5T_NATIVE_DOUBLE)), memory, place, H5P_DEFAULT, &row));
    values.assign(static_cast<double*>(row.p), static_cast<double*>(row.p) + row.len);
    H5free_memory(row.p);
    return values;
  }

  Hdf5Id id;
  std::string where;
  Shape shape;
  bool is_ragged = false;
};

std::string some_numbers(const std::vector<double>& values) {
  const auto shown = std::span(values).first(std::min(values.size(), kMaxShownNumbers));
  return fmt::format("{:.7g}{}", fmt::join(shown, " "), shown.size() < values.size() ? " ..." : "");
}

std::vector<int32_t> as_token_ids(const std::vector<double>& values, const std::string& where) {
  std::vector<int32_t> ids;
  ids.reserve(values.size());
  for (const double value : values) {
    if (std::trunc(value) != value || std::abs(value) > std::numeric_limits<int32_t>::max()) {
      fail(Category::data, "{} holds {}, which is not a token id", where, value);
    }
    ids.push_back(static_cast<int32_t>(value));
  }
  return ids;
}

// Decoding drops the space before a first token, so a run is decoded after a few tokens that precede it.
std::string decode_run(Tokenizer& tokenizer, std::span<const int32_t> ids, size_t first, size_t end) {
  const size_t context = std::min<size_t>(first, 4);
  const std::string before = tokenizer.decode(ids.subspan(first - context, context));
  std::string text = tokenizer.decode(ids.subspan(first - context, end - first + context));
  auto shared = static_cast<size_t>(std::ranges::mismatch(text, before).in1 - text.begin());
  shared = valid_utf8_bytes(std::string_view(text).substr(0, shared));
  text = terminal_safe_lines(text.substr(shared), "  ");
  for (const auto& [mark, escape] : {std::pair(kLossOpens, "\\u27e6"), std::pair(kLossCloses, "\\u27e7")}) {
    for (size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at))
      text.replace(at, mark.size(), escape);
  }
  return text;
}

// Without a tokenizer, it shows the ids.
std::string marked_tokens(Tokenizer* tokenizer, std::span<const int32_t> ids,
                          const std::vector<bool>& has_loss) {
  std::string text;
  for (size_t first = 0, end = 0; first < ids.size(); first = end) {
    while (end < ids.size() && has_loss[end] == has_loss[first]) ++end;
    const std::string run = tokenizer != nullptr
                                ? decode_run(*tokenizer, ids, first, end)
                                : fmt::format("{}", fmt::join(ids.subspan(first, end - first), " "));
    if (tokenizer == nullptr && first > 0) text += ' ';
    text += has_loss[first] ? fmt::format("{}{}{}", kLossOpens, run, kLossCloses) : run;
  }
  return text;
}

std::string describe_trained_row(Tokenizer* tokenizer, std::span<const int32_t> ids,
                                 const std::vector<bool>& has_loss) {
  return fmt::format("{} tokens, of which the {} in {} {} carry loss\n  {}", ids.size(),
                     std::count(has_loss.begin(), has_loss.end(), true), kLossOpens, kLossCloses,
                     marked_tokens(tokenizer, ids, has_loss));
}

std::string class_of_sample(const InspectedDataset& labels, int64_t sample) {
  const std::vector<double> label = labels.read(sample, 1);
  const std::vector<std::string> names = attribute_as_texts(labels.id, kClassesAttribute);
  const bool is_named = label.size() == 1 && label[0] >= 0 && label[0] < static_cast<double>(names.size());
  return some_numbers(label) + (is_named ? ", " + quoted_excerpt(names[static_cast<size_t>(label[0])]) : "");
}

// An encoder's text has no loss to mark, but may have a second segment, further texts and a label.
std::string describe_sentence(hid_t file, const std::string& path, const std::string& dataset, int64_t sample,
                              Tokenizer* tokenizer) {
  const auto text_in = [&](const std::string& name) {
    const InspectedDataset data(file, path, name);
    const std::vector<int32_t> ids = as_token_ids(data.read(sample, 1), data.where);
    return fmt::format("{} tokens\n  {}", ids.size(),
                       marked_tokens(tokenizer, ids, std::vector<bool>(ids.size())));
  };
  const auto has = [&](const char* name) { return H5Lexists(file, name, H5P_DEFAULT) > 0; };
  std::string text = text_in(dataset);
  if (dataset.ends_with(kPairsDataset) || dataset.ends_with(kNegativesDataset)) return text;
  if (has(kTokenTypesDataset)) {
    text += fmt::format("\n{}: {}", kTokenTypesDataset,
                        some_numbers(InspectedDataset(file, path, kTokenTypesDataset).read(sample, 1)));
  }
  for (const char* name : {kPairsDataset, kNegativesDataset}) {
    if (has(name)) text += fmt::format("\n{}: {}", name, text_in(name));
  }
  if (has("labels")) text += "\nlabels: " + class_of_sample(InspectedDataset(file, path, "labels"), sample);
  return text;
}

// Empty unless the file was prepared from a folder of images.
std::string describe_image(hid_t file, const std::string& path, int64_t sample) {
  if (H5Lexists(file, kImageFilesDataset, H5P_DEFAULT) <= 0) return "";
  std::string name;
  for (const double byte : InspectedDataset(file, path, kImageFilesDataset).read(sample, 1))
    name += static_cast<char>(static_cast<uint8_t>(std::clamp(byte, 0.0, 255.0)));
  std::string text = "\nfile: " + terminal_safe(name);
  if (H5Lexists(file, "labels", H5P_DEFAULT) > 0)
    text += "\nlabels: " + class_of_sample(InspectedDataset(file, path, "labels"), sample);
  return text;
}

// The file's own tokenizer is a convenience, so the lack of Python only earns a remark.
std::unique_ptr<Tokenizer> inspecting_tokenizer(const std::string& path, const InspectOptions& options,
                                                const std::string& identity, std::string& remark) {
  if (!options.tokenizer.empty()) {
    const TokenizerFiles files = TokenizerFiles::named(options.tokenizer);
    if (!identity.empty() && identity != files.identity())
      remark = "The file was prepared with another tokenizer than this one.";
    return Tokenizer::open(files);
  }
  try {
    const TokenizerFiles files = TokenizerFiles::of_prepared_file(path, options.dataset);
    if (!files.empty()) return Tokenizer::open(files);
    remark = "Give --tokenizer to see the text.";
  } catch (const Error& error) {
    remark = "Not decoded: " + terminal_safe_lines(error.message, "  ");
  }
  return nullptr;
}

}  // namespace

std::string describe_sample(const std::string& path, const InspectOptions& options) {
  const auto lock = lock_hdf5();
  const Hdf5Id file = open_hdf5_file(path);
  const InspectedDataset data(file, path, options.dataset);
  const std::string identity = attribute_as_text(data.id, kTokenizerAttribute);
  const bool is_named_tokens = options.dataset.ends_with("tokens") || options.dataset.ends_with("ids");
  const bool holds_tokens = data.shape.size() <= 2 && !options.dataset.ends_with(kTokenTypesDataset) &&
                            (is_named_tokens || data.is_ragged || options.seq_len != 0 ||
                             !(identity + options.tokenizer + options.mask).empty());
  const bool is_stream = holds_tokens && data.shape.size() == 1 && !data.is_ragged;
  const int64_t rows = data.shape.front();
  if (options.seq_len < 0)
    fail(Category::config, "the sequence length is {}, where a positive one was expected", options.seq_len);
  const int64_t stride = !is_stream            ? 1
                         : options.seq_len > 0 ? options.seq_len
                                               : std::clamp<int64_t>(rows - 1, 1, kInspectedSeqLen);
  const int64_t samples = is_stream ? (rows - 1) / stride : rows;
  const int64_t sample = options.sample.value_or(0);
  if (sample < 0 || sample >= samples) {
    fail(Category::config, "{} has no sample {}: it has {}, counted from 0", data.where, sample, samples);
  }

  const auto sample_of = [&](const InspectedDataset& dataset) {
    return dataset.read(sample * stride, is_stream ? stride + 1 : 1);
  };
  const std::vector<double> values = sample_of(data);
  const std::string title =
      fmt::format("Sample {} of {} in {}{}", sample, samples, terminal_safe(options.dataset),
                  is_stream ? fmt::format(", at seq_len {}", stride) : "");
  if (!holds_tokens)
    return fmt::format("{}:\n  {}", title, some_numbers(values)) + describe_image(file, path, sample);

  std::string remark;
  if (options.mask.empty() && attribute_as_text(data.id, kContentAttribute) == kSentencesContent) {
    const std::unique_ptr<Tokenizer> tokenizer = inspecting_tokenizer(path, options, identity, remark);
    return fmt::format("{}: {}{}", title,
                       describe_sentence(file, path, options.dataset, sample, tokenizer.get()),
                       remark.empty() ? "" : "\n" + remark);
  }

  const auto loss_in = [&](const InspectedDataset& tokens, const std::string& name, size_t length) {
    std::vector<bool> has_loss(length, true);
    const std::string mask_name =
        options.mask.empty() ? attribute_as_text(tokens.id, kMaskAttribute) : options.mask;
    if (!mask_name.empty()) {
      const InspectedDataset mask(file, path, mask_name);
      const std::vector<double> flags = mask.shape == tokens.shape && mask.is_ragged == tokens.is_ragged
                                            ? sample_of(mask)
                                            : std::vector<double>{};
      if (flags.size() != length) fail(Category::data, "{} is not shaped like {}", mask.where, name);
      std::transform(flags.begin(), flags.end(), has_loss.begin(), [](double flag) { return flag != 0; });
    }
    if (!has_loss.empty()) has_loss.front() = false;  // nothing comes before it to predict it from
    return has_loss;
  };
  const std::vector<bool> has_loss = loss_in(data, options.dataset, values.size());
  const std::vector<int32_t> ids = as_token_ids(values, data.where);
  const std::unique_ptr<Tokenizer> tokenizer = inspecting_tokenizer(path, options, identity, remark);
  std::string text = fmt::format("{}: {}", title, describe_trained_row(tokenizer.get(), ids, has_loss));
  if (options.mask.empty() && !options.dataset.ends_with(kRejectedDataset) &&
      attribute_as_text(data.id, kContentAttribute) == kPreferencesContent) {
    const InspectedDataset rejected(file, path, kRejectedDataset);
    const std::vector<int32_t> other = as_token_ids(sample_of(rejected), rejected.where);
    text += fmt::format(
        "\n{}: {}", kRejectedDataset,
        describe_trained_row(tokenizer.get(), other, loss_in(rejected, kRejectedDataset, other.size())));
  }
  return remark.empty() ? text : text + "\n" + remark;
}

}  // namespace lockstep
