#pragma once

#include <deque>
#include <filesystem>
#include <string>
#include <vector>

#include <gtest/gtest.h>
#include <unistd.h>

#include <lockstep/compiler/plan/micro_batch.h>
#include <lockstep/compiler/rank_program.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/prepare/prepare.h>

namespace lockstep {

/// Gives tests a small GPT-2 or Llama and some text to go with it.
class TinyExperiment : public testing::Test {
 protected:
  static constexpr const char* kGpt2 = "model={model_type: gpt2, n_embd: 32, n_head: 4, n_layer: 3}";
  static constexpr const char* kLlama =
      "model={model_type: llama, hidden_size: 32, intermediate_size: 50, num_attention_heads: 4, "
      "num_hidden_layers: 3}";

  TinyExperiment() {
    std::filesystem::create_directories(folder);
    std::string text;
    for (int i = 0; i < 4000; ++i) text += std::to_string(i * i) + " ";
    write_file_atomically(folder / "text", text);
    prepare_text({folder / "text"}, folder / "tokens.h5");
  }

  ~TinyExperiment() override {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }

  Config config(std::vector<std::string> overrides) const {
    overrides.push_back("output=" + (folder / "run").string());
    overrides.push_back("data.train=" + (folder / "tokens.h5").string());
    return read_config(
        parse_yaml("{model: {vocab_size: 257}, data: {seq_len: 16}, train: {steps: 5, batch_size: 12}}",
                   "tiny.yaml", overrides));
  }

  /// The experiment lives as long as the test.
  std::unique_ptr<RankProgram> compile(const std::vector<std::string>& overrides, int rank = 0, int ranks = 1,
                                       Target target = {}) {
    const Experiment& experiment = experiments.emplace_back(config(overrides), Purpose::train);
    const Layout layout = with_micro_batch(Layout::of(experiment.config, ranks), experiment, target.kind,
                                           [](const Layout&) { return true; });
    auto program = std::make_unique<RankProgram>(experiment, layout, rank, target);
    program->verify();
    return program;
  }

  std::deque<Experiment> experiments;
  std::filesystem::path folder =
      std::filesystem::path(testing::TempDir()) / ("lockstep-" + std::to_string(getpid()));
};

}  // namespace lockstep
