#include <algorithm>
#include <deque>

#include <image_child.h>
#include <nlohmann/json.hpp>

#include <lockstep/core/base/cpus.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/image_reader.h>
#include <lockstep/data/readers/python_reader.h>

namespace lockstep {
namespace {

// Two requests of this many paths always fit a socket's buffer, so sending never waits for a reply to be
// read.
constexpr size_t kImagesInRequest = 8;

}  // namespace

void read_images(const std::filesystem::path& folder, std::span<const std::string> files,
                 const ImageGeometry& geometry,
                 const std::function<void(size_t, const DecodedImage&)>& take) {
  std::deque<PythonReader> workers;
  while (workers.size() < usable_cpus() && workers.size() * kImagesInRequest < files.size())
    workers.emplace_back(kImageChildModules, "pillow");
  const auto worker_of = [&](size_t index) -> PythonReader& {
    return workers[index / kImagesInRequest % workers.size()];
  };

  size_t requested = 0;
  for (size_t index = 0; index < files.size(); ++index) {
    while (requested < files.size() &&
           requested + kImagesInRequest <= index + 2 * workers.size() * kImagesInRequest) {
      PythonReader& worker = worker_of(requested);
      std::vector<std::string> paths;
      while (requested < files.size() && paths.size() < kImagesInRequest)
        paths.push_back(PythonReader::in_hex(folder / files[requested++]));
      worker.send({{"paths", paths},
                   {"resize", geometry.resize},
                   {"crop", geometry.crop},
                   {"is_bilinear", geometry.is_bilinear},
                   {"channels", geometry.channels}});
    }
    DecodedImage image;
    const nlohmann::json facts = worker_of(index).receive(folder / files[index], image.pixels);
    image.problem = terminal_safe(facts.value("problem", ""));
    image.shape = {facts.value("height", 0), facts.value("width", 0), geometry.channels};
    take(index, image);
  }
}

}  // namespace lockstep
