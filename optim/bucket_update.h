#pragma once

#include <lockstep/optim/parameter_store.h>
#include <lockstep/optim/update_rule.h>

namespace lockstep {

/// An Update of this rank's own part of one bucket. The ranks that share the bucket's tensors all issue the
/// same collectives, whichever of those tensors their own parts touch.
class BucketUpdate final : public Update {
 public:
  BucketUpdate(const ParameterStore& store, size_t bucket);

  Tensor tensor_norms(Tensor x) const override;
  Tensor map_matrices(Tensor x, const std::function<Tensor(Tensor)>& map) const override;

  /// Refuses a tensor that is not one of the Update's vectors.
  void check_vector(Tensor x, std::string_view what) const;

 private:
  /// A vector whose tensors are still to be written.
  Tensor with_zeros_between_tensors(Tensor like) const;
  Tensor assemble(Tensor whole_bucket, std::span<const Piece> pieces) const;
  void map_experts(Tensor whole_bucket, std::span<const Piece> pieces,
                   const std::function<Tensor(Tensor)>& map, Tensor result) const;

  /// What this rank updates of a piece, in elements of the bucket.
  Range own_part_of(const Piece& piece) const {
    return intersect({piece.offset, piece.rectangle.elements()}, bucket_.updated);
  }
  Tensor in_vector(Tensor x, Range elements) const {
    return x.part(elements.first - bucket_.updated.first, {elements.count});
  }

  bool is_bitwise_;
  const Bucket& bucket_;
  std::vector<Axis> shard_groups_;
  std::vector<std::span<const Piece>> tensors_;  // the pieces of each
};

}  // namespace lockstep
