#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

/// Plain seconds, or numbers with the units d, h, m, s and ms: 90, 1.5h, 3h50m. Not 10:00, which may be
/// minutes or hours.
std::optional<std::chrono::duration<double>> parse_duration(std::string_view text);

/// Plain bytes, or a number with a unit: B, KiB to TiB (powers of 1024), kB to TB (powers of 1000).
std::optional<int64_t> parse_size(std::string_view text);

/// "1.25 GiB", in the largest unit that gives at least 1.
std::string format_size(size_t bytes);

/// "1.25 GFLOP", likewise, in powers of 1000.
std::string format_quantity(double amount, std::string_view unit);

}  // namespace lockstep
