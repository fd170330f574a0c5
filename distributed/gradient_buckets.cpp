#include <lockstep/distributed/collective_ops.h>
#include <lockstep/distributed/gradient_buckets.h>

namespace lockstep {

void reduce_in_buckets(Tensor gradient, std::span<const Slot> slots, int64_t bucket_bytes, const Axis& data) {
  const auto bucket_elements = bucket_bytes / static_cast<int64_t>(size_of(gradient.dtype()));
  // Filled from the end, as backward goes: the remainder is the bucket that no compute is left to hide.
  Range bucket;
  for (size_t i = slots.size(); i-- > 0;) {
    bucket = {slots[i].elements.first, bucket.count + slots[i].elements.count};
    if (bucket.count < bucket_elements && i > 0) continue;
    const ModuleScope scope(gradient.graph(), "the gradients from " + slots[i].name);
    sum_in_place(gradient.slice(bucket.first, {bucket.count}), data);
    bucket = {};
  }
}

}  // namespace lockstep
