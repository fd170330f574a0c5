#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/base/log.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/format/output_guard.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/prepare/prediction_file.h>
#include <lockstep/data/prepare/prepared_file.h>

namespace lockstep {

PredictionFile::PredictionFile(const std::filesystem::path& path, int64_t samples) : samples_(samples) {
  check_output(path, OutputKind::predictions());
  make_folder_of(path);
  const auto lock = lock_hdf5();
  file_ = std::make_unique<PreparedFile>(path);
}

PredictionFile::~PredictionFile() = default;

void PredictionFile::add(const std::string& name, const TensorSpec& sample) {
  expect(sample.dtype == DType::f32 || sample.dtype == DType::i32, "a prediction is FP32 or int32");
  expect(sample.elements() > 0 && !outputs_.contains(name),
         "the dataset is new, and its samples are not empty");
  Shape shape = sample.shape;
  shape.insert(shape.begin(), samples_);
  const auto kind =
      sample.dtype == DType::f32 ? ElementType::Kind::floating : ElementType::Kind::signed_integer;
  const auto lock = lock_hdf5();
  file_->add_unwritten(name, {kind, 4}, shape);
  outputs_.emplace(name, Output{narrow<int64_t>(sample.bytes())});
}

void PredictionFile::write(const std::string& name, int64_t first_sample,
                           std::span<const std::byte> whole_samples) {
  Output& output = outputs_.at(name);
  const int64_t count = exact_div(std::ssize(whole_samples), output.sample_bytes);
  if (count == 0) return;
  expect(first_sample >= 0 && first_sample + count <= samples_, "the samples are in the file");
  const auto lock = lock_hdf5();
  file_->return_to(name);
  file_->write_rows(first_sample, count, whole_samples.data());
  output.written += count;
}

void PredictionFile::set_class_names(const std::string& name, const std::vector<std::string>& names) {
  if (names.empty()) return;
  if (names.size() > kMostRecordedNames) {
    warn(fmt::format("the predictions will not record the names of their {} classes: HDF5 has room for {}",
                     names.size(), kMostRecordedNames));
    return;
  }
  const auto lock = lock_hdf5();
  file_->return_to(name);
  file_->set(kClassesAttribute, names);
}

void PredictionFile::publish() {
  expect(!outputs_.empty(), "the file has a dataset");
  for (const auto& [name, output] : outputs_)
    expect(output.written == samples_, "each sample was written once");
  const auto lock = lock_hdf5();
  file_->finish();
  file_->publish();
}

}  // namespace lockstep
