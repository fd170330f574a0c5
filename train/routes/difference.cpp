#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include <lockstep/core/base/error.h>
#include <lockstep/train/routes/difference.h>

namespace lockstep {
namespace {

/// Errors are compared by their root mean square over this many elements in a row. Roundings even out in it,
/// and yet one wrong element shows, also where a tensor's values are far below its largest.
constexpr size_t kComparedTogether = 256;

using ComparedRun = std::array<float, kComparedTogether>;

/// Past the end it has zeros.
ComparedRun run_at(std::span<const std::byte> bytes, DType dtype, size_t first) {
  ComparedRun run{};
  const size_t count = std::min(run.size(), bytes.size() / size_of(dtype) - first);
  convert(bytes.data() + first * size_of(dtype), dtype, run.data(), DType::f32, count);
  return run;
}

float mean_square(const ComparedRun& run) {
  std::array<float, 8> sums{};  // apart, so that the compiler may use vectors
  for (size_t i = 0; i < run.size(); i += sums.size()) {
    for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += run[i + lane] * run[i + lane];
  }
  float total = 0;
  for (const float sum : sums) total += sum;
  return total / kComparedTogether;
}

// A rounding adds about 0.4 roundoffs to a root mean square. Attention's gradient on tensor cores has five,
// and an FP32 result at most one. In FP32 long sums differ by their order, and TF32 would exceed the limit.
double allowed_error(DType dtype, DType precision) {
  if (precision == DType::f32) return 1e-4;
  return (dtype == DType::f32 ? 2 : 8) * info_of(precision).unit_roundoff;
}

}  // namespace

std::optional<std::string> find_difference(std::span<const std::byte> got, std::span<const std::byte> wanted,
                                           DType dtype, DType precision) {
  const size_t elements = wanted.size() / size_of(dtype);
  if (elements == 0) return std::nullopt;
  double squares = 0;
  for (size_t first = 0; first < elements; first += kComparedTogether)
    squares += mean_square(run_at(wanted, dtype, first));
  // What is left where terms cancel is measured against the whole tensor.
  const double least_size = std::sqrt(squares * kComparedTogether / static_cast<double>(elements)) / 4;

  for (size_t first = 0; first < elements; first += kComparedTogether) {
    const ComparedRun theirs = run_at(got, dtype, first);
    const ComparedRun right = run_at(wanted, dtype, first);
    ComparedRun errors;
    for (size_t i = 0; i < errors.size(); ++i) errors[i] = theirs[i] - right[i];
    const double size = std::sqrt(mean_square(right)) + least_size;
    if (std::sqrt(mean_square(errors)) <= allowed_error(dtype, precision) * size) continue;

    const auto badness = [](float error) {
      return std::isnan(error) ? std::numeric_limits<float>::infinity() : std::abs(error);
    };
    const size_t worst = std::ranges::max_element(errors, {}, badness) - errors.begin();
    return fmt::format("element {} is {:g}, where the plain kernel gives {:g}", first + worst, theirs[worst],
                       right[worst]);
  }
  return std::nullopt;
}

}  // namespace lockstep
