#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/distributed/bucket.h>
#include <lockstep/nn/parameter.h>

namespace lockstep {

/// Where a stage uses a parameter.
struct ParameterUse {
  int chunk = 0;
  int block = 0;  ///< The first that reads it. What comes before and after the blocks counts as one each.
  Placement::Kind gradient = Placement::Kind::replicated;  ///< On the tensor axis.
  bool is_tied = false;                                    ///< The first and the last stage both hold it.
  bool is_read = true;
};

/// Lays out the parameters of a rank's stage in buckets, and decides which elements of them it keeps.
/// ZeRO shards matrices. Vectors are too small to be worth a collective, so every replica keeps those whole.
class ParameterStore {
 public:
  struct Options {
    DType working = DType::f32;  ///< What kernels read the weights as. The master copy is FP32.
    int zero = 0;
    int64_t bucket_bytes = 0;  ///< Of gradients. Under ZeRO 3 a bucket is a block instead.
    bool is_frozen = false;    ///< Then the working copy is the only one.
    bool is_bitwise = false;   ///< Then buckets are those of ZeRO 3, whatever the stage.
  };

  struct Place {
    size_t bucket = 0;
    int64_t first = 0;
  };

  /// `uses` has nothing for the parameters of other stages.
  ParameterStore(std::span<const ParameterSpec> parameters, std::span<const std::optional<ParameterUse>> uses,
                 const Options& options, const Mesh& mesh, StateTable& states);

  bool is_bitwise() const { return options_.is_bitwise; }
  const std::vector<Bucket>& buckets() const { return buckets_; }
  const std::optional<Place>& place_of(size_t parameter) const { return places_.at(parameter); }

  /// What some elements of a bucket are in logical tensors. The pieces' offsets count from the first of them.
  std::vector<Piece> pieces_in(size_t bucket, Range elements) const;

  /// All of its pieces. The ranks of a tensor group have pieces of the same tensors, in the same order.
  const std::vector<Piece>& pieces_of(size_t bucket) const { return pieces_.at(bucket); }

  const FlatBuffer& master() const { return master_; }
  const FlatBuffer& working() const { return working_; }  ///< The master itself in FP32 training.

  /// Declare further FP32 buffers.
  FlatBuffer add_gradients(StateTable& states) const;
  FlatBuffer add_optimizer_state(StateTable& states, std::string name) const;

 private:
  void add_bucket(std::span<const size_t> members, std::span<const ParameterSpec> parameters,
                  const ParameterUse& use, const Mesh& mesh);
  FlatBuffer add_buffer(StateTable& states, std::string name, State::Use use, DType dtype,
                        bool holds_wholes) const;

  Options options_;
  std::vector<Bucket> buckets_;
  std::vector<std::vector<Piece>> pieces_;  // of each bucket
  std::vector<std::optional<Place>> places_;
  int64_t whole_elements_ = 0;
  int64_t own_elements_ = 0;
  FlatBuffer working_;
  FlatBuffer master_;
};

}  // namespace lockstep
