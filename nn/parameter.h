#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/graph/placement.h>
#include <lockstep/core/graph/tensor_spec.h>
#include <lockstep/distributed/mesh.h>
#include <lockstep/kernels/ops/matmul/quantized.h>
#include <lockstep/nn/module.h>

namespace lockstep {

/// A weight as files hold it, whatever the layout: the unit of initialisation, loading and saving.
struct LogicalTensor {
  /// Refuses a size below 1.
  void check_shape() const;

  std::string name;  ///< As in transformers.
  Shape shape;       ///< It is stored as a matrix of its first axis by all others.
  Init init;
  bool is_transposed = false;  ///< Parameters hold its transpose, as for GPT-2's Conv1D weights.
  bool is_table = false;       ///< An embedding, or a head over the vocabulary.
  /// It has no gradient: its layer revises it during forward, in FP32, and a skipped step undoes that.
  bool is_statistic = false;
  bool is_frozen = false;
  bool is_quantized = false;
  /// Its first axis counts experts. With three axes it is stored as a matrix of the first two by the last.
  bool is_stack = false;
  int group = 0;  ///< The optimizer's.

  int64_t rows() const {
    return shape.empty() ? 1 : shape[0] * (is_stack && shape.size() > 2 ? shape[1] : 1);
  }
  int64_t columns() const { return element_count(shape) / rows(); }

  /// The rows of each of its matrices.
  int64_t height() const { return is_stack ? rows() / shape[0] : rows(); }
};

/// A rectangle of a logical tensor. A vector has one column.
struct Rectangle {
  Range rows;
  Range columns;

  int64_t elements() const { return rows.count * columns.count; }
};

/// The part of one logical tensor that a parameter holds on this rank.
struct Piece {
  LogicalTensor tensor;
  Rectangle rectangle;
  int64_t offset = 0;  ///< Of its first element in the parameter.

  /// What lies in some elements of the parameter, as up to three rectangles. Their offsets count from the
  /// first of those elements.
  std::vector<Piece> clip(Range elements) const;

  /// Copy between the parameter and the rectangle, which is row-major as in the logical tensor.
  void fill(const float* values, float* parameter) const;
  void extract(const float* parameter, float* values) const;
};

std::vector<Piece> clip_all(std::span<const Piece> pieces, Range elements);

/// A weight as kernels use it on this rank. It can be a shard, stack several logical tensors so that one
/// product does the work of all, and have rows of padding, which are zero and stay so.
struct ParameterSpec {
  /// One that every rank holds whole.
  static ParameterSpec replicated(const LogicalTensor& tensor);

  Shape shape;
  std::vector<Piece> pieces;
  Placement placement;  ///< On the tensor axis.
  std::optional<QuantizedMatrix> quantized;

  TensorSpec held_as(DType precision) const;

  /// Its first tensor. All others are treated alike.
  const LogicalTensor& leader() const { return pieces.front().tensor; }
  const std::string& name() const { return leader().name; }
};

/// The tensors that parameters are made of, each once, in the order of their declaration.
std::vector<LogicalTensor> logical_tensors(std::span<const ParameterSpec> parameters);

int64_t count_elements(std::span<const LogicalTensor> tensors);

/// A rectangle's fresh values. Each depends only on the seed, the tensor's name and the element's index in
/// it.
void initialise(const LogicalTensor& tensor, const Rectangle& rectangle, uint64_t seed, float* values);

}  // namespace lockstep
