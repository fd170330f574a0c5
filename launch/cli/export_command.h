#pragma once

#include <string>

#include <lockstep/experiment/hugging_face/model_export.h>

namespace lockstep {

struct ExportRequest {
  std::string source;  ///< A checkpoint, or a run folder for its newest good one.
  std::string folder;
  std::string base;  ///< Where the frozen weights are, if they have moved.
  bool ignores_average = false;
  bool force = false;
  ExportOptions options;
};

/// Runs `lockstep export`.
void export_checkpoint(const ExportRequest& request);

}  // namespace lockstep
