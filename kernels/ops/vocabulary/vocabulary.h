#pragma once

#include <cstdint>

namespace lockstep {

/// The tokens `first` to `first + count - 1`, which one tensor-parallel rank holds. Its tables and logits
/// start with them; any rows or columns after them are padding. `count` can be 0.
struct VocabularyShard {
  int32_t first = 0;
  int32_t count = 0;
};

}  // namespace lockstep
