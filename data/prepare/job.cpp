#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>

#include <xxhash.h>

#include <lockstep/data/format/output_guard.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/prepare/job.h>

namespace lockstep {
namespace {

void check_dataset_name(const std::string& name) {
  const std::filesystem::path path = std::filesystem::path(name).relative_path();
  if (!path.has_filename() || path.filename() == "." || *path.begin() == kTokenizerGroup) {
    fail(Category::config, "a dataset cannot be named \"{}\"", name);
  }
}

// In binary, 0.07 * 100 comes out a little over 7. That must not round up to 8.
int64_t decimal_ceiling(double value) {
  return static_cast<int64_t>(std::ceil(value * (1 - 2 * std::numeric_limits<double>::epsilon())));
}

}  // namespace

PrepareJob::PrepareJob(const InputPaths& inputs, const std::filesystem::path& output,
                       const PrepareOptions& options)
    : inputs_(inputs), options_(options), outputs_{output} {
  if (inputs.empty()) fail(Category::config, "there is no input to prepare");
  std::ranges::for_each(options.datasets, check_dataset_name);
  check_output(output, OutputKind::prepared_data(), inputs);
  if (options.eval_output.empty()) return;

  check_output(options.eval_output, OutputKind::prepared_data(), inputs);
  if (resolved_path(output) == resolved_path(options.eval_output)) {
    fail(Category::config, "the training and held-out data cannot both go to {}", output.string());
  }
  if (std::isnan(options.eval_fraction) || options.eval_fraction < 1e-12 || options.eval_fraction >= 1) {
    fail(Category::config, "the fraction to hold out is {}, where one between 0 and 1 was expected",
         options.eval_fraction);
  }
  outputs_.push_back(options.eval_output);
}

std::vector<Spool> PrepareJob::spools() const {
  return {outputs_.begin(), outputs_.end()};
}

size_t PrepareJob::output_of(int64_t record) const {
  if (outputs_.size() == 1) return kTrain;
  const auto start_of = [&](int64_t run) {
    return decimal_ceiling(static_cast<double>(run) / options_.eval_fraction);
  };
  auto run = static_cast<int64_t>(static_cast<double>(record) * options_.eval_fraction) + 1;
  while (start_of(run) > record) --run;
  // The first run gives its first record, so that even two records make two outputs.
  const uint64_t draw = run == 0 ? 0 : XXH64(&run, sizeof(run), 0);
  const auto place = static_cast<int64_t>(draw % (start_of(run + 1) - start_of(run)));
  return record == start_of(run) + place ? kEval : kTrain;
}

int64_t PrepareJob::train_share_of(int64_t tokens) const {
  return tokens -
         (outputs_.size() == 1 ? 0 : decimal_ceiling(options_.eval_fraction * static_cast<double>(tokens)));
}

Prepared PrepareJob::write(std::string_view unit,
                           const std::function<PreparedOutput(size_t, PreparedFile&)>& fill) const {
  const auto lock = lock_hdf5();
  std::deque<PreparedFile> files;
  Prepared prepared;
  for (size_t output = 0; output < outputs_.size(); ++output) {
    (output == kTrain ? prepared.train : prepared.eval) = fill(output, files.emplace_back(outputs_[output]));
    files.back().finish();
  }
  if (prepared.train.count + prepared.eval.count == 0) {
    fail(Category::data, "there are no {} in {}{}", unit, inputs_.front().string(),
         inputs_.size() > 1 ? " or the other inputs" : "");
  }
  if (prepared.train.count == 0) {
    fail(Category::data, "holding out {} of {} {} leaves none to train on", options_.eval_fraction,
         prepared.eval.count, unit);
  }
  for (size_t i = files.size(); i-- > 0;) files[i].publish();
  return prepared;
}

}  // namespace lockstep
