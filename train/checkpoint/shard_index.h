#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include <lockstep/distributed/transport/world.h>
#include <lockstep/experiment/hugging_face/weight_source.h>

namespace lockstep {

/// Which of a checkpoint's shards holds which rectangle, so that a rank opens only those that it needs.
class ShardIndex {
 public:
  /// All ranks construct theirs together, and each reads only its share of the shards. With no world, one
  /// process reads them all.
  ShardIndex(std::filesystem::path checkpoint, size_t shards, const World* world);

  /// The stored tensors of one kind. The shards that it opens stay open for as long as it lives.
  static WeightSource source_of(std::shared_ptr<const ShardIndex> index, std::string_view kind);

 private:
  struct Entry {
    Rectangle rectangle;
    size_t shard = 0;
    /// Those of a vector. Every rank needs all of its pieces, and every shard has some.
    std::vector<uint8_t> values;
  };

  std::filesystem::path checkpoint_;
  std::map<std::string, std::vector<Entry>> entries_;  // by kind and tensor
};

}  // namespace lockstep
