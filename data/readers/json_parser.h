#pragma once

#include <string_view>

#include <lockstep/data/readers/json_records.h>

namespace lockstep {

/// As JsonRecord::parse, which compares each key of an object with all before it and so takes quadratic time.
/// It throws a `data` error, without a place, for bad syntax and for a key that an object has twice.
JsonRecord parse_record(std::string_view text);

}  // namespace lockstep
