#pragma once

#include <string>
#include <vector>

namespace lockstep {

/// One HTML page on these run folders, which has no script and loads nothing.
std::string report_page(const std::vector<std::string>& folders);

}  // namespace lockstep
