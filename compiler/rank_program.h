#pragma once

#include <optional>

#include <lockstep/compiler/batch_routine.h>
#include <lockstep/compiler/passes.h>
#include <lockstep/experiment/experiment.h>
#include <lockstep/experiment/layout.h>
#include <lockstep/nn/losses/objective.h>
#include <lockstep/nn/recording.h>

namespace lockstep {

class PipelineSplit;

/// One rank's training step and evaluation: recorded, differentiated, lowered and planned. Building it needs
/// no device and no other rank. Replicas' programs differ only in which part of each bucket their kernels
/// address.
class RankProgram {
 public:
  /// The sizes of pass that get sections. The largest and those of a typical batch are enough for an
  /// estimate, but such a program can be neither run nor verified.
  enum class Sizes { all, typical };

  /// The layout must have its micro-batch size.
  RankProgram(const Experiment& experiment, const Layout& layout, int rank, const Target& target,
              Sizes sizes = Sizes::all);
  RankProgram(const RankProgram&) = delete;
  RankProgram& operator=(const RankProgram&) = delete;

  /// Checks for races and overwritten buffers.
  void verify() const;

  /// Lists of calls that between them run every section of its routines. All ranks have equally many, and
  /// those with the same index can run together.
  std::vector<Routine> trials() const;

  const Layout& layout() const { return layout_; }
  const Mesh& mesh() const { return mesh_; }
  const Target& target() const { return target_; }
  const Program& program() const { return program_; }
  const Constants& constants() const { return constants_; }
  const std::vector<int>& blocks_by_chunk() const { return blocks_by_chunk_; }
  const std::vector<ChunkSize>& chunk_sizes() const { return chunk_sizes_; }

  const WeightLayout& weights() const { return *weights_; }

  /// Whether this rank's Totals count. In a replica, those of one context group do.
  bool reports_totals() const { return mesh_.pipeline.is_last() && reports_side_terms(); }

  /// Bitwise, each replica has the sums of all.
  bool reports_side_terms() const {
    return mesh_.tensor.index == 0 && (!layout_.is_bitwise || mesh_.data.index == 0);
  }

  // Present if the experiment has data for them.
  const std::optional<Optimizer>& optimizer() const { return optimizer_; }
  const std::optional<BatchRoutine>& step() const { return step_; }
  const std::optional<BatchRoutine>& evaluation() const { return evaluation_; }

  /// Exchanges the weights with their average, if there is one. It comes before and after an evaluation.
  const std::optional<Call>& swap() const { return swap_; }

  /// Those of the two that are present.
  std::vector<const BatchRoutine*> routines() const;

 private:
  int add(Graph graph, std::string name, int slices = 1);
  BatchRoutine build(BatchSplit split, const SampleFormat& format, const RowStatistics& rows,
                     Purpose purpose);
  void add_sections(BatchRoutine& routine, int size, const SampleFormat& format, Purpose purpose);
  BatchSplit split_of(int64_t global_rows, int64_t limit, const SampleFormat& format,
                      const RowStatistics& rows, bool is_coupled) const;
  Graph record_model(Recording& recording, BatchRoutine& routine, int size, Purpose purpose,
                     int64_t& nominal_weight);
  void add_chunk_sections(BatchRoutine& routine, int size, const Graph& model, const PipelineSplit& split,
                          PassContext context);
  int slices_for(const Graph& model) const;
  void add_weights(const Graph& model, const PipelineSplit& split);
  void sum_side_terms(Graph& update);
  void add_update();
  void add_optimizer(int64_t nominal_targets);
  BatchSplit evaluation_split() const;

  const Experiment& experiment_;
  Layout layout_;
  Mesh mesh_;
  Target target_;
  Sizes sizes_;
  StateTable states_;
  Constants constants_;
  Blueprint blueprint_;
  std::unique_ptr<Model> model_;
  Objective objective_;
  StateRef slot_;
  std::optional<WeightLayout> weights_;
  std::vector<int> blocks_by_chunk_;
  std::vector<ChunkSize> chunk_sizes_;
  std::optional<Optimizer> optimizer_;
  std::optional<BatchRoutine> step_;
  std::optional<BatchRoutine> evaluation_;
  std::optional<Call> swap_;
  Program program_;
};

}  // namespace lockstep
