#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <lockstep/core/tensor.h>
#include <lockstep/nn/parameter.h>

namespace lockstep {

/// How the work is done, as far as layers need to know. Models never look at it.
struct LayerOptions {
  Axis tensor;
  DType precision = DType::f32;
  int64_t loss_chunk_rows = 4096;  ///< Logits exist for this many tokens at a time.
  bool vendor_dropout = false;     ///< See AttentionOptions.
};

/// Tables that layers compute once on the host, such as rope's angles. All graphs of a program share them.
class Constants {
 public:
  struct Table {
    StateRef state;
    std::function<void(void* elements)> fill;
  };

  /// Declares the table, unless one of this name and spec exists.
  const StateRef& declare(StateTable& states, const std::string& name, const TensorSpec& spec,
                          std::function<void(void*)> fill);

  const std::map<std::string, Table>& tables() const { return tables_; }

 private:
  std::map<std::string, Table> tables_;
};

/// What a model's layers stand for in the graph that is being recorded.
struct Recording {
  std::vector<Tensor> parameters;  ///< In the order of their declaration.
  Tensor dropout_counters;         ///< Absent in evaluation.
  StateTable* states = nullptr;
  Constants* constants = nullptr;
};

/// What the layers of one model share: all that they have declared, and the graph they are recording into.
struct Blueprint {
  LayerOptions options;
  std::vector<ParameterSpec> parameters;
  uint32_t dropout_sites = 0;
  Recording recording;
};

}  // namespace lockstep
