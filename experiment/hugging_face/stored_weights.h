#pragma once

#include <lockstep/data/weights/weight_folder.h>
#include <lockstep/nn/model.h>
#include <lockstep/nn/parameter.h>

// The forms in which Hugging Face folders hold a logical tensor.
namespace lockstep {

/// What a family's folders call a tensor.
std::string stored_name(std::string name, const FolderConventions& conventions);

/// See FolderConventions::carried.
bool is_carried(const std::string& name, const FolderConventions& conventions);

/// The matrices that a stack of experts is made of, in order, if folders can hold it as a tensor for each.
/// They have yet to be renamed.
std::vector<LogicalTensor> experts_apart(const LogicalTensor& tensor);

/// A tensor of a folder, as the FP32 matrix of a logical one. It may be quantized: as gpt-oss is in MXFP4, or
/// as DeepSeek is in blocks of FP8.
class StoredMatrix {
 public:
  /// Empty if the folder has nothing under that name.
  static std::optional<StoredMatrix> find(const WeightFolder& folder, const std::string& name);

  /// What keeps it from being read as `tensor`. Empty if nothing does.
  std::string mismatch(const LogicalTensor& tensor) const;

  void read(const LogicalTensor& tensor, const Rectangle& rectangle, float* values) const;

  const StoredTensor* numbers;
  const StoredTensor* scales;  ///< Null unless it is quantized.

 private:
  bool is_mxfp4() const { return scales != nullptr && numbers->stored_dtype == "U8"; }
};

}  // namespace lockstep
