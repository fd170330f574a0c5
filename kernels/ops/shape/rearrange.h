#pragma once

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/shape/walk.h>

namespace lockstep {

/// A copy of the elements that one walk visits to those that another does.
struct CopiedPiece {
  int64_t count;
  int64_t from_first;
  Walk from;
  int64_t to_first;
  Walk to;
};

/// A piece seen as matrices that it transposes, which a kernel moves in tiles so that it reads and writes
/// whole cache lines. Element (row, column) of a matrix is read at `row + column · from_stride` and written
/// at `row · to_stride + column`.
struct Transposition {
  static constexpr int kTile = 32;

  /// Absent unless the piece fills a dense range from elements that lie far apart.
  static std::optional<Transposition> of(const CopiedPiece& piece);

  struct Tile {
    int64_t from, to;  ///< Its first element, from the start of the piece.
    int64_t rows, columns;
  };

  int64_t tiles() const { return matrices * tiles_down * tiles_across; }

  LOCKSTEP_HOST_DEVICE Tile tile(int64_t index) const {
    const int64_t column = index % tiles_across * kTile;
    const int64_t row = index / tiles_across % tiles_down * kTile;
    const int64_t matrix = index / tiles_across / tiles_down;
    return {from.offset(matrix) + row + column * from_stride, to.offset(matrix) + row * to_stride + column,
            rows - row < kTile ? rows - row : kTile, columns - column < kTile ? columns - column : kTile};
  }

  int64_t matrices, rows, columns;
  int64_t tiles_down, tiles_across;
  int64_t from_stride, to_stride;
  Walk from, to;  ///< Over the matrices.
};

/// (tensors of one type) -> a tensor of `shape`, made of the pieces, bit for bit. CopiedPiece i reads input
/// i, and those that have no input write zeros. Together they write each element once.
struct Rearrange final : Op {
  using Rule = std::function<void(Backward&)>;

  Rearrange(std::string_view label, Shape shape, std::vector<CopiedPiece> pieces, Rule rule,
            std::optional<ShardingRule> sharding_rule = {})
      : label(label),
        shape(std::move(shape)),
        pieces(std::move(pieces)),
        rule(std::move(rule)),
        sharding_rule(std::move(sharding_rule)) {}

  std::string_view name() const override { return label; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& /*signature*/) const override {
    return sharding_rule;
  }
  void backward(Backward& pass) const override { rule ? rule(pass) : Op::backward(pass); }

  /// Whether it only takes a dense range of one input.
  bool is_view() const override;

  std::string_view label;
  Shape shape;
  std::vector<CopiedPiece> pieces;
  Rule rule;
  std::optional<ShardingRule> sharding_rule;
};

}  // namespace lockstep
