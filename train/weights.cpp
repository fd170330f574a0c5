#include <algorithm>

#include <lockstep/train/weights.h>

namespace lockstep {
namespace {

std::vector<float> assemble(const ParameterSpec& parameter, const BlockSource& source) {
  std::vector<float> values(element_count(parameter.shape));
  std::vector<float> block;
  for (const Piece& piece : parameter.pieces) {
    block.resize(piece.block.elements());
    source(piece.tensor, piece.block, block.data());
    piece.fill(block.data(), values.data());
  }
  return values;
}

void place(const Block& block, const std::vector<float>& values, int64_t columns, std::vector<float>& whole) {
  for (int64_t row = 0; row < block.rows.count; ++row) {
    std::copy_n(&values[row * block.columns.count], block.columns.count,
                &whole[(block.rows.first + row) * columns + block.columns.first]);
  }
}

}  // namespace

void fill_buffer(Replica& replica, const StateRef& flat, const BlockSource& source) {
  const ParameterStore& store = replica.program.store();
  for (size_t i = 0; i < store.parameters().size(); ++i) {
    const std::vector<float> values = assemble(store.parameters()[i], source);
    replica.executor.write(store.part(flat, i), values.data());

    const StateRef working = store.part(store.working(), i);
    if (flat.state != store.master().state || working.spec.dtype == DType::f32) continue;
    std::vector<std::byte> rounded(working.spec.bytes());
    convert(values.data(), DType::f32, rounded.data(), working.spec.dtype, values.size());
    replica.executor.write(working, rounded.data());
  }
}

BlockSource fresh_weights(uint64_t seed) {
  return [seed](const LogicalTensor& tensor, const Block& block, float* values) {
    initialise(tensor, block, seed, values);
  };
}

std::vector<LogicalTensor> logical_tensors(const std::vector<ParameterSpec>& parameters) {
  std::vector<LogicalTensor> tensors;
  for (const ParameterSpec& parameter : parameters) {
    for (const Piece& piece : parameter.pieces) {
      if (tensors.empty() || tensors.back().name != piece.tensor.name) tensors.push_back(piece.tensor);
    }
  }
  return tensors;
}

void gather_weights(Replica& replica, const std::function<void(std::span<const float>)>& visit) {
  const Mesh& mesh = replica.experiment.mesh;
  const World& world = replica.world;
  const ParameterStore& store = replica.program.store();
  if (mesh.data.index != 0) return;

  std::vector<float> local;
  std::vector<float> values;
  std::vector<float> whole;
  for (size_t i = 0; i < store.parameters().size(); ++i) {
    const ParameterSpec& parameter = store.parameters()[i];
    if (!parameter.sharded && !world.is_first()) continue;
    local.resize(element_count(parameter.shape));
    replica.executor.read(store.part(store.master(), i), local.data());

    for (auto piece = parameter.pieces.begin(); piece != parameter.pieces.end(); ++piece) {
      Block block = piece->block;
      values.resize(block.elements());
      piece->extract(local.data(), values.data());
      if (!world.is_first()) {
        world.send(std::as_bytes(std::span(&block, 1)), 0);
        world.send(std::as_bytes(std::span(values)), 0);
        continue;
      }
      whole.resize(element_count(piece->tensor.shape));
      place(block, values, piece->tensor.columns(), whole);
      for (int peer = 1; parameter.sharded && peer < mesh.tensor.size(); ++peer) {
        world.receive(std::as_writable_bytes(std::span(&block, 1)), mesh.tensor.group.member(peer));
        values.resize(block.elements());
        world.receive(std::as_writable_bytes(std::span(values)), mesh.tensor.group.member(peer));
        place(block, values, piece->tensor.columns(), whole);
      }
      if (piece + 1 == parameter.pieces.end() || piece[1].tensor.name != piece->tensor.name) visit(whole);
    }
  }
}

}  // namespace lockstep
