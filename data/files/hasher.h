#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

struct XXH3_state_s;

namespace lockstep {

/// XXH3-64 of bytes that come in pieces.
class Hasher {
 public:
  Hasher();

  template <class Range>
  void add(const Range& values) {
    add_bytes(std::as_bytes(std::span(values)));
  }

  uint64_t value() const;
  std::string hex() const;

 private:
  void add_bytes(std::span<const std::byte> bytes);

  std::shared_ptr<XXH3_state_s> state_;
};

}  // namespace lockstep
