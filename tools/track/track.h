#pragma once

#include <string>

namespace lockstep {

struct TrackRequest {
  std::string run;
  std::string to;       ///< wandb or mlflow
  std::string project;  ///< W&B's project or MLflow's experiment. Empty for the default.
  std::string name;     ///< Empty for the folder's.
  bool follows = true;  ///< Or else it sends only what the folder holds now.
  bool waits = false;   ///< For a job that has not made the folder yet.
};

/// Replaces this process by the Python of follow.py, which thus gets its signals and gives its exit code.
[[noreturn]] void track(const TrackRequest& request);

}  // namespace lockstep
