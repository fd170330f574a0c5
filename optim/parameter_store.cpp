#include <map>
#include <tuple>

#include <lockstep/optim/parameter_store.h>

namespace lockstep {
namespace {

// Aligned in the 16-bit working copy too.
constexpr int64_t kElementMultiple = kAlignment / 2;

int64_t padded_elements(const ParameterSpec& parameter) {
  return round_up(element_count(parameter.shape), kElementMultiple);
}

// The same on all ranks of the group, even if their shares differ, so that their buckets have the same
// members.
int64_t even_share(const ParameterSpec& parameter, const Axis& tensor) {
  const int64_t elements = count_elements(logical_tensors({&parameter, 1}));
  return round_up(parameter.placement.is_sharded() ? ceil_div(elements, tensor.size()) : elements,
                  kElementMultiple);
}

std::optional<int> group_of(const ParameterSpec& parameter, const ParameterUse& use) {
  return use.is_read ? std::optional(parameter.leader().group) : std::nullopt;
}

bool is_matrix(const ParameterSpec& parameter) {
  return parameter.shape.size() > 1;
}

}  // namespace

ParameterStore::ParameterStore(std::span<const ParameterSpec> parameters,
                               std::span<const std::optional<ParameterUse>> uses, const Options& options,
                               const Mesh& mesh, StateTable& states)
    : options_(options), places_(parameters.size()) {
  const bool is_by_block = options.zero == 3 || options.is_bitwise;
  // A tied parameter is alone, so that both of its stages shard it alike.
  std::map<std::tuple<int, bool, Placement::Kind, size_t, int, std::optional<int>, bool>, std::vector<size_t>>
      alike;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!uses[i]) continue;
    const auto [chunk, block, gradient, is_tied, is_read] = *uses[i];
    const bool matrix = is_matrix(parameters[i]);
    alike[{chunk, !matrix, gradient, is_tied ? i + 1 : 0, matrix && is_by_block ? block : 0,
           group_of(parameters[i], *uses[i]), parameters[i].leader().is_stack}]
        .push_back(i);
  }

  for (const auto& [key, members] : alike) {
    // Filled from the end, as backward goes: the remainder is the bucket that no compute is left to hide.
    int64_t bytes = 0;
    for (size_t first = members.size(), end = first; first-- > 0;) {
      bytes += even_share(parameters[members[first]], mesh.tensor) * int64_t{sizeof(float)};
      if (first > 0 && (bytes < options.bucket_bytes || is_by_block)) continue;
      add_bucket(std::span(members).subspan(first, end - first), parameters, *uses[members[first]], mesh);
      end = first;
      bytes = 0;
    }
  }

  working_ = add_buffer(states, options.is_frozen ? "frozen weights" : "weights", State::Use::weights,
                        options.working, options.zero < 3);
  master_ = options.working == DType::f32 || options.is_frozen
                ? working_
                : add_optimizer_state(states, "master weights");
}

void ParameterStore::add_bucket(std::span<const size_t> members, std::span<const ParameterSpec> parameters,
                                const ParameterUse& use, const Mesh& mesh) {
  const ParameterSpec& leader = parameters[members[0]];
  Bucket bucket{.name = leader.name(),
                .group = group_of(leader, use),
                .has_matrices = is_matrix(leader),
                .gradient_group = mesh.peers,
                .gradients = {{mesh.tensor, use.gradient}},
                .first_among_wholes = whole_elements_,
                .first_among_parts = own_elements_};
  std::vector<Piece>& pieces = pieces_.emplace_back();
  for (const size_t i : members) {
    places_[i] = {buckets_.size(), bucket.elements};
    for (const Piece& piece : parameters[i].pieces) pieces.emplace_back(piece).offset += bucket.elements;
    bucket.elements += padded_elements(parameters[i]);
  }

  // Experts have seen the tokens of their whole group already.
  if (leader.leader().is_stack) {
    bucket.gradient_group = mesh.expert_replicas;
    bucket.gradients.push_back({mesh.expert, Placement::Kind::sharded});
  }
  if (use.is_tied) bucket.gradients.push_back({mesh.pipeline_ends(), Placement::Kind::partial});
  if (options_.zero > 0 && bucket.has_matrices) bucket.zero_group = bucket.gradient_group;

  bucket.elements =
      round_up(bucket.elements,
               kElementMultiple * (options_.is_bitwise ? bucket.gradient_group : bucket.zero_group).size());
  const auto share_among = [&](const Axis& ranks) {
    const Range units = ranks.share(bucket.elements / kElementMultiple);
    return Range{units.first * kElementMultiple, units.count * kElementMultiple};
  };
  bucket.updated = share_among(bucket.zero_group);
  // Replicas share the saving. Of other ranks that hold the same values, the first owns them.
  bucket.owned = share_among(bucket.gradient_group);
  for (const auto& [ranks, placement] : bucket.gradients) {
    if (placement != Placement::Kind::sharded && ranks.index > 0) bucket.owned.count = 0;
  }

  whole_elements_ += bucket.elements;
  own_elements_ += bucket.updated.count;
  buckets_.push_back(std::move(bucket));
}

std::vector<Piece> ParameterStore::pieces_in(size_t bucket, Range elements) const {
  return clip_all(pieces_.at(bucket), elements);
}

FlatBuffer ParameterStore::add_gradients(StateTable& states) const {
  FlatBuffer gradients =
      add_buffer(states, "gradients", State::Use::gradients, DType::f32, options_.zero < 2);
  gradients.is_bitwise = options_.is_bitwise;
  return gradients;
}

FlatBuffer ParameterStore::add_optimizer_state(StateTable& states, std::string name) const {
  return add_buffer(states, std::move(name), State::Use::optimizer, DType::f32, /*holds_wholes=*/false);
}

FlatBuffer ParameterStore::add_buffer(StateTable& states, std::string name, State::Use use, DType dtype,
                                      bool holds_wholes) const {
  return {states.add(std::move(name), {dtype, {holds_wholes ? whole_elements_ : own_elements_}}, use),
          holds_wholes};
}

}  // namespace lockstep
