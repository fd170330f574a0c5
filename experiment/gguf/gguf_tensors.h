#pragma once

#include <lockstep/experiment/gguf/gguf_architecture.h>
#include <lockstep/experiment/hugging_face/weight_source.h>

namespace lockstep {

/// A logical tensor under llama.cpp's name, and in its order.
struct GgufTensor {
  /// Matrices are stored as `wanted`, as far as that suits them.
  GgufTensor(LogicalTensor tensor, const GgufArchitecture& architecture, GgufEncoding wanted);

  void write(const WeightSource& source, GgufWriter& writer) const;

  GgufWriter::Entry entry;
  bool misses_blocks = false;  ///< It would be quantized, if its rows were whole blocks.

 private:
  void write_transposed(const WeightSource& source, GgufWriter& writer) const;
  void write_interleaved(const WeightSource& source, GgufWriter& writer) const;

  LogicalTensor tensor_;
  int64_t interleaved_head_ = 0;
  float offset_ = 0;
  float factor_ = 1;
};

}  // namespace lockstep
