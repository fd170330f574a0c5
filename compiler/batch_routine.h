#pragma once

#include <map>
#include <tuple>

#include <lockstep/core/runtime/program.h>
#include <lockstep/distributed/passes/data_parallel.h>
#include <lockstep/distributed/pipeline/stage_plan.h>
#include <lockstep/experiment/batch/batch.h>
#include <lockstep/nn/side_terms.h>

namespace lockstep {

/// The sections that consume a batch, and the order in which any list of passes calls them.
class BatchRoutine {
 public:
  /// What the calls need to know of a pass.
  struct Work {
    int size = 0;
    int32_t targets = INT32_MAX;
  };

  /// One thing that a stage does for a pass.
  struct Task {
    StagePlan::Item item;
    int size;
    Accumulation accumulation;
  };

  /// Of `pipeline`, the count of micro-batches is left open.
  BatchRoutine(BatchSplit split, PipelineShape pipeline, int stage, bool trains);

  int last_chunk() const { return pipeline_.chunks() - 1; }

  /// Those of `calls` that are not the update.
  std::span<const Call> pass_calls() const { return std::span(calls).first(calls.size() - (update ? 1 : 0)); }

  /// Replaces `list` by the calls for these passes.
  void list_calls(std::span<const Work> passes, Routine& list) const;

  /// `calls` as another stage would make them, if it had this one's sections. Neither may be at an end.
  Routine calls_in_the_order_of(int stage) const;

  // For building and checking it:

  /// The most slots that a batch can take.
  int slots() const;

  /// Lists of passes that between them need every section. Neighbouring replicas get different sizes.
  std::vector<std::vector<Work>> trials(int replica) const;
  std::vector<Routine> trial_calls(int replica) const;

  std::vector<Task> tasks_of(std::span<const Work> passes) const;
  void set_section(const Task& task, int section) { sections_[key_of(task)] = section; }

  BatchSplit split;
  std::vector<MicroBatch> inputs;     ///< One for each of the split's sizes.
  std::vector<StateRef> predictions;  ///< If it predicts: where the last chunk leaves those of each size.
  /// Totals, and then a sum for each side term. After a batch they are those of this replica's rows, and of
  /// this stage's blocks.
  StateRef totals;
  SideTerms side_terms;
  StateRef
      side_sums;  ///< Of the side terms: in training those of the whole job, and else the part of `totals`.
  std::optional<Call> update;  ///< Follows the passes.
  BatchShare typical;          ///< A batch that is like the data set,
  Routine calls;               ///< and its calls: for estimates.

 private:
  using Key = std::tuple<int, StagePlan::Item::Kind, bool, int, Accumulation>;

  static Key key_of(const Task& task);
  static Task task_of(const StagePlan::Item& item, std::span<const Work> passes);
  const StagePlan& plan_for(size_t passes) const;

  PipelineShape pipeline_;
  int stage_;
  bool trains_;
  std::map<Key, int> sections_;
  mutable std::map<size_t, StagePlan> plans_;
};

}  // namespace lockstep
