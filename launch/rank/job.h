#pragma once

#include <string>
#include <vector>

#include <lockstep/experiment/experiment.h>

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

}  // namespace lockstep
