#pragma once

#include <optional>

#include <lockstep/train/checkpoint/reader.h>
#include <lockstep/train/engine.h>

// How a job gets from its config and its run folder to the first step that it takes.
namespace lockstep {

/// Gives `precision: auto` the precision that the checkpoint's run began with.
void adopt_precision(const Checkpoint& checkpoint, Config& config);

/// The same for the run in `config.output`, if it has results, where no checkpoint is open.
void adopt_precision_of_run(Config& config);

/// Refuses a `length`, which is a key of `train`, that would add steps at a rate of 0.
void check_rate_after_decay(const Experiment& experiment, const std::string& length);

/// For a run whose length is in epochs: works out its last step, and where its data ends.
void count_steps_from(const TrainState& reached, Experiment& experiment);

/// Takes over what an earlier job settled and the config leaves open, and refuses a checkpoint of another
/// run. It comes before the program is built. Returns the changes that alter the steps to come.
std::vector<std::string> adopt_checkpoint(const Checkpoint& checkpoint, Experiment& experiment,
                                          const RunIdentity& identity);

/// The checkpoint's weights with the frozen ones that go with them, or else those that a new run starts from.
/// For any purpose but training they are the checkpoint's final ones.
WeightSource weights_of(const Experiment& experiment, const std::optional<Checkpoint>& checkpoint);

/// Refuses other frozen weights than the checkpoint's, and returns their fingerprint. All ranks call it.
std::string check_frozen_weights(const Experiment& experiment, const std::optional<Checkpoint>& checkpoint,
                                 const World& world);

/// For the first rank.
ModelMetadata metadata_for(const Experiment& experiment, const std::optional<Checkpoint>& checkpoint);

/// Gives the engine the checkpoint's state, or else a new run's, and returns where that leaves the run.
TrainState load_state(Engine& engine, const std::optional<Checkpoint>& checkpoint);

/// Tells the user what is about to run.
void introduce(const Engine& engine, const std::optional<Checkpoint>& checkpoint);

}  // namespace lockstep
