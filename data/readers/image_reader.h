#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include <lockstep/core/graph/tensor_spec.h>

namespace lockstep {

/// The steps of an image processor. Images keep their size if there are none.
struct ImageGeometry {
  /// The height and the width, or the shorter side, after which the central square is kept.
  Shape resize;
  bool is_bilinear = false;  ///< Or else bicubic.
  /// After `resize` this is left to training, and only decides how that square's place is rounded.
  Shape crop;
  int64_t channels = 3;
};

struct DecodedImage {
  Shape shape;  ///< Height, width and channels.
  std::string pixels;
  std::string problem;  ///< Why there are none.
};

/// Decodes `files` of `folder` with Pillow, in a child process for each core, and hands them over in order.
void read_images(const std::filesystem::path& folder, std::span<const std::string> files,
                 const ImageGeometry& geometry, const std::function<void(size_t, const DecodedImage&)>& take);

}  // namespace lockstep
