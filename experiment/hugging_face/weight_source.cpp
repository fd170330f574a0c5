#include <algorithm>
#include <map>
#include <set>

#include <lockstep/core/base/activity.h>
#include <lockstep/data/files/hasher.h>
#include <lockstep/experiment/hugging_face/stored_weights.h>
#include <lockstep/experiment/hugging_face/weight_source.h>

namespace lockstep {
namespace {

bool has_frozen(const ModelOutline& model) {
  return std::ranges::any_of(model.tensors, &LogicalTensor::is_frozen);
}

std::string without_prefix(const std::string& name, const FolderConventions& conventions) {
  return name.substr(name.starts_with(conventions.base_prefix) ? conventions.base_prefix.size() : 0);
}

bool is_in_a_head(const std::string& name, const FolderConventions& conventions) {
  return std::ranges::any_of(
      conventions.heads,
      [bare = without_prefix(name, conventions)](const std::string& head) { return bare.starts_with(head); });
}

class FolderWeights {
 public:
  FolderWeights(const std::filesystem::path& path, const ModelOutline& model, WeightSource fresh)
      : folder_(path), conventions_(model.traits.folders), fresh_(std::move(fresh)) {
    for (const LogicalTensor& tensor : model.tensors) {
      if (is_adapter(tensor.name)) continue;
      const std::optional<StoredMatrix> whole = locate(tensor.name);
      if (whole && model.stored_vocabulary > 0 && model.is_by_token(tensor) &&
          whole->numbers->shape != tensor.shape) {
        LogicalTensor stored = tensor;
        stored.shape[0] = model.stored_vocabulary;
        if (const std::string problem = whole->mismatch(stored); !problem.empty()) refuse(problem);
        sources_[tensor.name] = {stored, {*whole}};
        continue;
      }
      if (fresh_ && is_in_a_head(tensor.name, conventions_) &&
          (!whole || whole->numbers->shape != tensor.shape)) {
        fresh_head_.push_back(tensor);
        continue;
      }
      std::vector<LogicalTensor> parts = whole ? std::vector<LogicalTensor>() : experts_apart(tensor);
      if (parts.empty()) parts = {tensor};
      Source& source = sources_[tensor.name] = {parts[0]};
      for (const LogicalTensor& part : parts) {
        const std::optional<StoredMatrix> found = locate(part.name);
        if (!found) {
          refuse(fmt::format("the tensor {} is missing{}", stored_name(part.name, conventions_),
                             part.name == "lm_head.weight" ? ", and tie_word_embeddings is false" : ""));
        }
        if (const std::string problem = found->mismatch(part); !problem.empty()) refuse(problem);
        source.parts.push_back(*found);
      }
    }
    refuse_leftovers();
  }

  const std::vector<LogicalTensor>& fresh_head() const { return fresh_head_; }

  void read(const LogicalTensor& tensor, const Rectangle& rectangle, float* values) const {
    if (!sources_.contains(tensor.name)) return fresh_(tensor, rectangle, values);
    const auto& [each, parts] = sources_.at(tensor.name);
    const int64_t height = each.rows();
    for (int64_t index = rectangle.rows.first / height; index * height < rectangle.rows.end(); ++index) {
      const Range rows = intersect(rectangle.rows, {index * height, height});
      if (index < std::ssize(parts)) {
        parts[index].read(each, {{rows.first - index * height, rows.count}, rectangle.columns}, values);
      } else {
        for (int64_t row = 0; row < rows.count; ++row)
          std::copy_n(&mean_row(tensor.name)[rectangle.columns.first], rectangle.columns.count,
                      values + row * rectangle.columns.count);
      }
      values += rows.count * rectangle.columns.count;
    }
  }

 private:
  /// A tensor's rows, in parts that are all like `each`.
  struct Source {
    LogicalTensor each;
    std::vector<StoredMatrix> parts;
  };

  // An added token starts as the mean of the others, so that it does not take their probability.
  const std::vector<double>& mean_row(const std::string& name) const {
    const auto [mean, is_new] = means_.try_emplace(name);
    if (!is_new) return mean->second;
    const LogicalTensor& stored = sources_.at(name).each;
    std::vector<double>& sums = mean->second;
    sums.resize(stored.columns());
    for_each_row_range(stored, std::bind_front(&FolderWeights::read, this),
                       [&](std::span<const float> values) {
                         for (size_t i = 0; i < values.size(); ++i) sums[i % sums.size()] += values[i];
                       });
    for (double& sum : sums) sum /= static_cast<double>(stored.rows());
    return sums;
  }

  std::optional<StoredMatrix> locate(const std::string& name) const {
    std::vector<std::string> spellings{name, stored_name(name, conventions_)};
    // The first BERT folders have TensorFlow's names.
    if (name.ends_with("LayerNorm.weight")) spellings.push_back(name.substr(0, name.rfind('.')) + ".gamma");
    if (name.ends_with("LayerNorm.bias")) spellings.push_back(name.substr(0, name.rfind('.')) + ".beta");
    // Of two tied tensors a file may keep either.
    for (const auto& [copy, original] : conventions_.copies) {
      if (original == name) spellings.insert(spellings.end(), {copy, stored_name(copy, conventions_)});
    }
    for (const std::string& spelling : spellings) {
      for (const std::string& each :
           {spelling, without_prefix(spelling, conventions_), conventions_.base_prefix + spelling}) {
        if (const auto stored = StoredMatrix::find(folder_, each)) return stored;
      }
    }
    return std::nullopt;
  }

  void refuse_leftovers() const {
    std::set<const StoredTensor*> used;
    for (const auto& [name, source] : sources_) {
      for (const StoredMatrix& part : source.parts) used.insert({part.numbers, part.scales});
    }
    for (const StoredTensor& stored : folder_.tensors()) {
      const auto ends_with = [&](const std::string& ending) { return stored.name.ends_with(ending); };
      if (used.contains(&stored) || std::ranges::any_of(conventions_.ignorable, ends_with) ||
          stored.name.ends_with(kBatchCounter) || is_carried(stored.name, conventions_))
        continue;
      const auto copy = std::ranges::find_if(conventions_.copies, [&](const auto& pair) {
        return stored.name == pair.first || stored.name == stored_name(pair.first, conventions_);
      });
      if (copy == conventions_.copies.end() || !sources_.contains(copy->second)) {
        if (is_in_a_head(stored.name, conventions_)) continue;
        refuse(fmt::format("the tensor {} is not part of the model that the config describes", stored.name));
      }
      if (!std::ranges::equal(stored.bytes, sources_.at(copy->second).parts[0].numbers->bytes)) {
        refuse(
            fmt::format("{} differs from the embedding that it is tied to; set "
                        "model.tie_word_embeddings=false to keep both",
                        stored.name));
      }
    }
  }

  [[noreturn]] void refuse(const std::string& problem) const {
    fail(Category::data, "{}\nin the model folder {}", problem, folder_.path().string());
  }

  WeightFolder folder_;
  FolderConventions conventions_;
  WeightSource fresh_;
  std::vector<LogicalTensor> fresh_head_;
  std::map<std::string, Source> sources_;
  mutable std::map<std::string, std::vector<double>> means_;
};

}  // namespace

void for_each_row_range(const LogicalTensor& tensor, const WeightSource& source,
                        const std::function<void(std::span<const float>)>& visit) {
  const int64_t rows_at_a_time = round_up(ceil_div(kElementsAtATime, tensor.columns()), kBlockWeights);
  std::vector<float> values;
  for (int64_t first = 0; first < tensor.rows(); first += rows_at_a_time) {
    const Rectangle part{intersect({first, rows_at_a_time}, {0, tensor.rows()}), {0, tensor.columns()}};
    values.resize(part.elements());
    source(tensor, part, values.data());
    visit(values);
    activity::beat();
  }
}

WeightSource starting_weights(const std::optional<std::filesystem::path>& folder, uint64_t seed,
                              const ModelOutline& model) {
  WeightSource fresh = [seed](const LogicalTensor& tensor, const Rectangle& rectangle, float* values) {
    initialise(tensor, rectangle, seed, values);
  };
  return folder ? folder_weights(*folder, model, std::move(fresh)) : fresh;
}

WeightSource with_frozen_weights(WeightSource trained, const std::optional<std::filesystem::path>& folder,
                                 uint64_t seed, const ModelOutline& model) {
  if (!has_frozen(model)) return trained;
  return [trained = std::move(trained), frozen = starting_weights(folder, seed, model)](
             const LogicalTensor& tensor, const Rectangle& rectangle, float* values) {
    (tensor.is_frozen ? frozen : trained)(tensor, rectangle, values);
  };
}

std::string frozen_fingerprint(const std::optional<std::filesystem::path>& folder, uint64_t seed,
                               const ModelOutline& model, const Team& team, std::string_view like) {
  if (!has_frozen(model)) return "";
  // Fresh weights can differ in their last bits between machines' mathematics libraries.
  if (!folder) return fmt::format("fresh, from seed {}", seed);
  const WeightSource source = starting_weights(folder, seed, model);
  std::vector<LogicalTensor> frozen;
  std::ranges::copy_if(model.tensors, std::back_inserter(frozen), &LogicalTensor::is_frozen);
  const auto hash_of_tensors = [&](std::span<const LogicalTensor> tensors) {
    Hasher hash;
    for (const LogicalTensor& tensor : tensors)
      for_each_row_range(tensor, source, [&](std::span<const float> values) { hash.add(values); });
    return hash.value();
  };
  constexpr std::string_view kByTensor = "by tensor ";
  if (!like.empty() && !like.starts_with(kByTensor)) {  // an older checkpoint's, which one rank must work out
    const int64_t whole = team.share(1, [&](size_t /*task*/) { return hash_of_tensors(frozen); })[0];
    return fmt::format("{:016x}", static_cast<uint64_t>(whole));
  }
  Hasher hash;
  hash.add(team.share(frozen.size(), [&](size_t i) { return hash_of_tensors({&frozen[i], 1}); }));
  return std::string(kByTensor) + hash.hex();
}

WeightSource folder_weights(const std::filesystem::path& folder, const ModelOutline& model,
                            WeightSource fresh) {
  return std::bind_front(&FolderWeights::read,
                         std::make_shared<FolderWeights>(folder, model, std::move(fresh)));
}

std::vector<LogicalTensor> whole_head(const ModelOutline& model) {
  std::vector<LogicalTensor> head;
  std::ranges::copy_if(model.tensors, std::back_inserter(head), [&](const LogicalTensor& tensor) {
    return !is_adapter(tensor.name) && is_in_a_head(tensor.name, model.traits.folders);
  });
  return head;
}

std::vector<LogicalTensor> fresh_head(const std::filesystem::path& folder, const ModelOutline& model) {
  if (model.traits.folders.heads.empty()) return {};
  return FolderWeights(folder, model, starting_weights(std::nullopt, 0, model)).fresh_head();
}

}  // namespace lockstep
