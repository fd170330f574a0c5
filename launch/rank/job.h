#pragma once

#include <atomic>
#include <string>
#include <vector>

#include <lockstep/experiment/experiment.h>
#include <lockstep/train/run.h>

namespace lockstep {

struct ConfigSource {
  std::string file;
  std::vector<std::string> overrides;
};

struct EmbedRequest;

// Each runs this rank's part of a command and returns its exit code. Once the ranks have found each other, an
// error on any of them ends the process on all.
int run_train_job(const ConfigSource& source);
int run_eval_job(const ConfigSource& source);
int run_predict_job(const ConfigSource& source, const std::string& output);
int run_embed_job(const EmbedRequest& request);
int run_doctor_job(DeviceChoice device);

/// From now on SIGUSR1, SIGTERM and SIGINT only set the returned flag; a second SIGINT ends the process. A
/// closed pipe or a file that grows past its limit gives an error where it happens, and no signal. Call it
/// before any other thread starts.
const std::atomic<bool>& catch_stop_signals();

/// This rank's part of `lockstep doctor`. The first prints what all find, and a failed check is an error.
void examine(Run& run, const Config& config);

}  // namespace lockstep
