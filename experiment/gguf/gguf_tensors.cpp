#include <algorithm>

#include <fmt/format.h>

#include <lockstep/experiment/gguf/gguf_tensors.h>

namespace lockstep {
namespace {

/// By the last parts of the layer's path, which follow the block's number if it has one.
std::optional<std::string> gguf_layer_name(const std::string& path, const GgufArchitecture& architecture) {
  static const std::map<std::string, std::string> kNames{{"embed_tokens", "token_embd"},
                                                         {"norm", "output_norm"},
                                                         {"lm_head", "output"},
                                                         {"input_layernorm", "attn_norm"},
                                                         {"self_attn.q_proj", "attn_q"},
                                                         {"self_attn.k_proj", "attn_k"},
                                                         {"self_attn.v_proj", "attn_v"},
                                                         {"self_attn.qkv_proj", "attn_qkv"},
                                                         {"self_attn.q_norm", "attn_q_norm"},
                                                         {"self_attn.k_norm", "attn_k_norm"},
                                                         {"self_attn.o_proj", "attn_output"},
                                                         {"pre_feedforward_layernorm", "ffn_norm"},
                                                         {"mlp.gate_proj", "ffn_gate"},
                                                         {"mlp.up_proj", "ffn_up"},
                                                         {"mlp.gate_up_proj", "ffn_up"},
                                                         {"mlp.down_proj", "ffn_down"},
                                                         {"post_feedforward_layernorm", "post_ffw_norm"},
                                                         {"wte", "token_embd"},
                                                         {"wpe", "position_embd"},
                                                         {"ln_f", "output_norm"},
                                                         {"ln_1", "attn_norm"},
                                                         {"attn.c_attn", "attn_qkv"},
                                                         {"attn.c_proj", "attn_output"},
                                                         {"ln_2", "ffn_norm"},
                                                         {"mlp.c_fc", "ffn_up"},
                                                         {"mlp.c_proj", "ffn_down"}};
  if (path == "post_attention_layernorm")
    return architecture.has_norm_after_attention ? "post_attention_norm" : "ffn_norm";
  const auto found = kNames.find(path);
  return found == kNames.end() ? std::nullopt : std::optional(found->second);
}

struct GgufName {
  std::string block;  ///< "blk.3.", or empty.
  std::string layer;
  std::string kind;  ///< ".weight" or ".bias"
};

GgufName gguf_name_of(const std::string& tensor, const GgufArchitecture& architecture) {
  const std::string path = tensor.substr(0, tensor.rfind('.'));
  const size_t number = path.find_first_of("0123456789");
  const size_t start = (number == std::string::npos ? path.rfind('.') : path.find('.', number)) + 1;
  const std::optional<std::string> layer = gguf_layer_name(path.substr(start), architecture);
  if (!layer) refuse_gguf(fmt::format("llama.cpp has no place for its tensor {}", tensor));
  return {number == std::string::npos ? "" : "blk." + path.substr(number, start - number), *layer,
          tensor.substr(path.size())};
}

}  // namespace

GgufTensor::GgufTensor(LogicalTensor tensor, const GgufArchitecture& architecture, GgufEncoding wanted)
    : tensor_(std::move(tensor)) {
  const auto [block, layer, kind] = gguf_name_of(tensor_.name, architecture);
  entry = {.name = block + layer + kind, .shape = tensor_.shape};
  if (tensor_.is_transposed) std::ranges::reverse(entry.shape);
  if (layer == "attn_q" || layer == "attn_k") interleaved_head_ = architecture.interleaved_head;
  if (layer.ends_with("_norm")) offset_ = architecture.gain_offset;
  if (layer == "attn_q_norm") factor_ = architecture.query_gain;

  if (entry.shape.size() < 2 || layer == "position_embd") return;  // llama.cpp adds these as FP32
  entry.encoding = wanted;
  // Four bits in the head cost more accuracy than anywhere else.
  if (wanted.blocks && block.empty()) entry.encoding.blocks = Quantization::q8_0;
  misses_blocks = wanted.blocks && entry.shape.back() % kBlockWeights != 0;
  if (misses_blocks) entry.encoding.blocks.reset();
}

void GgufTensor::write(const WeightSource& source, GgufWriter& writer) const {
  if (tensor_.is_transposed) return write_transposed(source, writer);
  if (interleaved_head_ > 0) return write_interleaved(source, writer);
  for_each_row_range(tensor_, source, [&](std::span<const float> values) {
    if (offset_ == 0 && factor_ == 1) return writer.append(values);
    std::vector<float> gains(values.begin(), values.end());
    for (float& gain : gains) gain = (gain + offset_) * factor_;
    writer.append(gains);
  });
}

// A source gives only whole rows, so it is read once for each band of columns.
void GgufTensor::write_transposed(const WeightSource& source, GgufWriter& writer) const {
  const int64_t rows = tensor_.rows();
  const int64_t columns = tensor_.columns();
  const int64_t band = std::max<int64_t>(1, 4 * kElementsAtATime / rows);
  for (int64_t first = 0; first < columns; first += band) {
    const int64_t count = std::min(band, columns - first);
    std::vector<float> transposed(count * rows);
    int64_t row = 0;
    for_each_row_range(tensor_, source, [&](std::span<const float> values) {
      for (; !values.empty(); values = values.subspan(columns), ++row) {
        for (int64_t i = 0; i < count; ++i) transposed[i * rows + row] = values[first + i];
      }
    });
    writer.append(transposed);
  }
}

void GgufTensor::write_interleaved(const WeightSource& source, GgufWriter& writer) const {
  const int64_t columns = tensor_.columns();
  const int64_t half = interleaved_head_ / 2;
  std::vector<float> head(interleaved_head_ * columns);
  int64_t row = 0;  // of the head, which can span two ranges
  for_each_row_range(tensor_, source, [&](std::span<const float> values) {
    for (; !values.empty(); values = values.subspan(columns)) {
      std::ranges::copy(values.first(columns), head.begin() + (row % half * 2 + row / half) * columns);
      row = (row + 1) % interleaved_head_;
      if (row == 0) writer.append(head);
    }
  });
}

}  // namespace lockstep
