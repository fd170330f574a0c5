#include <map>

#include <lockstep/experiment/hugging_face/merged_weights.h>

namespace lockstep {
namespace {

// Blocks run along a layer's inputs.
void round_to_blocks(Quantization format, const LogicalTensor& tensor, const Rectangle& band, float* values) {
  const Piece piece{tensor, band};
  std::vector<float> by_output(band.elements());
  std::vector<std::byte> blocks(band.elements() / kBlockWeights * block_bytes(format));
  piece.fill(values, by_output.data());
  quantize(format, by_output, blocks.data());
  dequantize(format, blocks.data(), by_output);
  piece.extract(by_output.data(), values);
}

// Row-major, or as its transpose.
std::vector<float> read_whole(const BlockSource& source, LogicalTensor tensor, bool transposed) {
  const Rectangle all{{0, tensor.rows()}, {0, tensor.columns()}};
  std::vector<float> stored(all.elements());
  std::vector<float> values(all.elements());
  source(tensor, all, stored.data());
  tensor.is_transposed = transposed;
  Piece{tensor, all}.fill(stored.data(), values.data());
  return values;
}

// The update is B·A, or Aᵀ·Bᵀ where files hold the transpose.
void add_update(const BlockSource& source, const LogicalTensor& down, const LogicalTensor& up, float scale,
                bool transposed, const Rectangle& band, float* values) {
  const std::vector<float> left = read_whole(source, transposed ? down : up, transposed);
  const std::vector<float> right = read_whole(source, transposed ? up : down, transposed);
  const int64_t rank = down.rows();
  const int64_t width = band.columns.count;
  std::vector<float> update;
  for (int64_t row = 0; row < band.rows.count; ++row) {
    update.assign(width, 0);
    for (int64_t k = 0; k < rank; ++k) {
      const float factor = left[(band.rows.first + row) * rank + k];
      for (int64_t column = 0; column < width; ++column) update[column] += factor * right[k * width + column];
    }
    for (int64_t column = 0; column < width; ++column) values[row * width + column] += scale * update[column];
  }
}

}  // namespace

BlockSource merged_weights(BlockSource source, const ModelOutline& model, const Tuning& tuning) {
  std::map<std::string, LogicalTensor> by_name;
  for (const LogicalTensor& tensor : model.tensors) by_name[tensor.name] = tensor;
  return [source = std::move(source), by_name, tuning](const LogicalTensor& tensor, const Rectangle& band,
                                                       float* values) {
    source(tensor, band, values);
    if (tensor.is_quantized) round_to_blocks(tuning.quantization.value(), tensor, band, values);
    const std::string layer = tensor.name.substr(0, tensor.name.rfind(".weight"));
    if (const auto down = by_name.find(layer + std::string(kLoraDown)); down != by_name.end()) {
      add_update(source, down->second, by_name.at(layer + std::string(kLoraUp)), tuning.lora->scale(),
                 tensor.is_transposed, band, values);
    }
  };
}

}  // namespace lockstep
