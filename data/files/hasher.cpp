#include <fmt/format.h>
#include <xxhash.h>

#include <lockstep/data/files/hasher.h>

namespace lockstep {

Hasher::Hasher() : state_(XXH3_createState(), XXH3_freeState) {
  XXH3_64bits_reset(state_.get());
}

void Hasher::add_bytes(std::span<const std::byte> bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

uint64_t Hasher::value() const {
  return XXH3_64bits_digest(state_.get());
}

std::string Hasher::hex() const {
  return fmt::format("{:016x}", value());
}

}  // namespace lockstep
