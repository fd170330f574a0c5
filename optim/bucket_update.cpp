#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/kernels/ops/update/update.h>
#include <lockstep/optim/bucket_update.h>

namespace lockstep {
namespace {

// As parameters hold it, which is [outputs, all else].
Rectangle as_held(const LogicalTensor& tensor, const Rectangle& rectangle) {
  return tensor.is_transposed ? Rectangle{rectangle.columns, rectangle.rows} : rectangle;
}

// Pinned, so that it stays even on a rank that has no use for the sum.
void sum_for_all(Tensor x, const Axis& axis) {
  if (axis.size() == 1) return;
  sum_in_place(x, axis);
  x.graph().nodes.back().is_pinned = true;
}

Tensor map_checked(const std::function<Tensor(Tensor)>& map, Tensor matrix) {
  const Tensor mapped = map(matrix);
  if (mapped.spec() != matrix.spec())
    fail(Category::config, "an optimizer maps {} to {}", to_string(matrix.spec()), to_string(mapped.spec()));
  return mapped;
}

}  // namespace

BucketUpdate::BucketUpdate(const ParameterStore& store, size_t bucket)
    : is_bitwise_(store.is_bitwise()),
      bucket_(store.buckets()[bucket]),
      shard_groups_(bucket_.groups_where(Placement::Kind::sharded)) {
  precision = store.working().state.spec.dtype;
  for (const Piece& piece : store.pieces_of(bucket)) {
    if (!tensors_.empty() && tensors_.back()[0].tensor.name == piece.tensor.name) {
      tensors_.back() = {tensors_.back().data(), tensors_.back().size() + 1};
    } else {
      tensors_.emplace_back(&piece, 1);
    }
  }
}

void BucketUpdate::check_vector(Tensor x, std::string_view what) const {
  if (x && x.spec() == TensorSpec{DType::f32, {bucket_.updated.count}}) return;
  fail(Category::config, "{} is {}, but the optimizer's vectors are fp32[{}]", what,
       x ? to_string(x.spec()) : "absent", bucket_.updated.count);
}

Tensor BucketUpdate::with_zeros_between_tensors(Tensor like) const {
  const Tensor vector = Tensor::empty(like.graph(), like.spec());
  int64_t done = bucket_.updated.first;
  const auto clear_up_to = [&](int64_t end) {
    if (end > done) fill_with_zeros(in_vector(vector, {done, end - done}));
  };
  for (const std::span<const Piece> pieces : tensors_) {
    for (const Piece& piece : pieces) {
      if (const Range own = own_part_of(piece); own.count > 0) {
        clear_up_to(own.first);
        done = std::max(done, own.first + own.count);
      }
    }
  }
  clear_up_to(bucket_.updated.first + bucket_.updated.count);
  return vector;
}

Tensor BucketUpdate::tensor_norms(Tensor x) const {
  check_vector(x, "the argument of tensor_norms");
  if (is_bitwise_)
    fail(Category::config,
         "train.bitwise does not suit this optimizer, which sums each tensor's norm in the parts that ranks "
         "hold");
  const auto for_each_own_part = [&](const auto& visit) {
    for (int64_t i = 0; i < std::ssize(tensors_); ++i) {
      for (const Piece& piece : tensors_[i]) {
        if (const Range own = own_part_of(piece); own.count > 0) visit(i, own);
      }
    }
  };
  const Tensor sums = zeros(x.graph(), {DType::f32, {std::ssize(tensors_)}});
  for_each_own_part([&](int64_t i, Range own) {
    record_into({sums.part(i, {1})}, Write::accumulate, SumSquares(), {in_vector(x, own)});
  });
  sum_for_all(sums, bucket_.zero_group);
  for (const Axis& ranks : shard_groups_) sum_for_all(sums, ranks);

  const Tensor norms = sqrt(sums);
  const Tensor result = with_zeros_between_tensors(x);
  for_each_own_part([&](int64_t i, Range own) {
    copy_into(in_vector(result, own), broadcast_to(norms.part(i, {1}), {own.count}));
  });
  return result;
}

// The ranks that hold other shards add the rectangles that are zero here.
Tensor BucketUpdate::assemble(Tensor whole_bucket, std::span<const Piece> pieces) const {
  const LogicalTensor& tensor = pieces[0].tensor;
  const auto [rows, columns] = as_held(tensor, {{0, tensor.rows()}, {0, tensor.columns()}});
  if (shard_groups_.empty() && pieces.size() == 1)
    return whole_bucket.part(pieces[0].offset, {rows.count, columns.count});

  const Tensor matrix = zeros(whole_bucket.graph(), {DType::f32, {rows.count, columns.count}});
  for (const Piece& piece : pieces) {
    const Rectangle rectangle = as_held(tensor, piece.rectangle);
    if (rectangle.elements() == 0) continue;
    const Tensor values = whole_bucket.part(piece.offset, {rectangle.rows.count, rectangle.columns.count});
    copy_into(matrix.part(rectangle.rows.first * columns.count, {rectangle.rows.count, columns.count}),
              pad_columns(values, rectangle.columns.first, columns.count));
  }
  for (const Axis& ranks : shard_groups_) sum_for_all(matrix, ranks);
  return matrix;
}

// Each expert's matrix counts by itself, and lies whole on one rank.
void BucketUpdate::map_experts(Tensor whole_bucket, std::span<const Piece> pieces,
                               const std::function<Tensor(Tensor)>& map, Tensor result) const {
  const LogicalTensor& tensor = pieces[0].tensor;
  const Rectangle matrix = as_held(tensor, {{0, tensor.height()}, {0, tensor.columns()}});
  const int64_t end = pieces.back().offset + pieces.back().rectangle.elements();
  for (int64_t first = pieces[0].offset; first < end; first += matrix.elements()) {
    const Range own = intersect({first, matrix.elements()}, bucket_.updated);
    if (own.count == 0) continue;
    const Tensor mapped =
        map_checked(map, whole_bucket.part(first, {matrix.rows.count, matrix.columns.count}));
    copy_into(in_vector(result, own), mapped.part(own.first - first, {own.count}));
  }
}

Tensor BucketUpdate::map_matrices(Tensor x, const std::function<Tensor(Tensor)>& map) const {
  check_vector(x, "the argument of map_matrices");
  Tensor whole = x;
  if (bucket_.is_sharded()) {
    whole = all_gather(x, bucket_.zero_group);
    x.graph().nodes.back().is_pinned = true;
  }
  // Under ZeRO, the work on a matrix of which this rank updates nothing has no reader, and is dropped.
  const Tensor result = with_zeros_between_tensors(x);
  for (const std::span<const Piece> pieces : tensors_) {
    const LogicalTensor& tensor = pieces[0].tensor;
    const ModuleScope inside(x.graph(), "the update of " + tensor.name);
    if (tensor.is_stack) {
      map_experts(whole, pieces, map, result);
      continue;
    }
    const Tensor mapped = map_checked(map, assemble(whole, pieces));
    for (const Piece& piece : pieces) {
      const Range own = own_part_of(piece);
      if (own.count == 0) continue;
      const auto [rows, columns] = as_held(tensor, piece.rectangle);
      Tensor rectangle = mapped.part(rows.first * mapped.size(1), {rows.count, mapped.size(1)});
      if (columns.count < mapped.size(1)) rectangle = slice(rectangle, 1, columns.first, columns.count);
      copy_into(in_vector(result, own), rectangle.part(own.first - piece.offset, {own.count}));
    }
  }
  return result;
}

}  // namespace lockstep
