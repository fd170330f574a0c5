#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include <xxhash.h>

#include <lockstep/core/base/activity.h>
#include <lockstep/kernels/ops/experts/sorted_rows.h>
#include <lockstep/kernels/ops/update/exact.h>
#include <lockstep/train/anomaly.h>
#include <lockstep/train/audit.h>

namespace lockstep {
namespace {

constexpr size_t kChecksumsAtATime = 1024;
constexpr size_t kChecksumBytes = kChecksumsAtATime * sizeof(uint32_t);

}  // namespace

Auditor::Auditor(Engine& engine)
    : engine_(engine),
      on_device_(engine.executor.device().allocate(kChecksumBytes)),
      on_host_(engine.executor.device().allocate_staging(kChecksumBytes)) {
  fetch();
}

void Auditor::fetch() {
  Device& device = engine_.executor.device();
  const auto* words = reinterpret_cast<const uint32_t*>(on_host_.get());
  if (used_ > 0) device.copy(on_host_.get(), on_device_.get(), kChecksumBytes);
  engine_.executor.drain();
  for (size_t i = 0; i < used_; ++i) checksums_[checksums_.size() - used_ + i] += words[i];
  used_ = 0;
  std::memset(on_host_.get(), 0, kChecksumBytes);
  device.copy(on_device_.get(), on_host_.get(), kChecksumBytes);
  engine_.executor.drain();
}

void Auditor::add_to_checksum(const std::byte* start, size_t bytes, bool is_on_host) {
  if (is_on_host) of_host_memory_ += XXH32(start, bytes, 0);
  if (is_on_host || bytes == 0) return;
  Kernel& kernel = kernels_[bytes];
  if (!kernel) {
    kernel = engine_.executor.device().compile(
        Checksum(), {{{DType::bf16, {narrow<int64_t>(bytes / 2)}}}, {{DType::i32, {1}}}, {true}});
  }
  kernel({std::array<const void*, 1>{start},
          std::array<void*, 1>{on_device_.get() + used_ * sizeof(uint32_t)},
          {}});
}

void Auditor::end_checksum() {
  checksums_.push_back(std::exchange(of_host_memory_, 0));
  if (++used_ == kChecksumsAtATime) fetch();
}

std::vector<uint32_t> Auditor::take_checksums() {
  fetch();
  return std::exchange(checksums_, {});
}

void Auditor::after(const Instruction& instruction) {
  if (moves_host_state(instruction.stream)) return;
  const auto* sorted = dynamic_cast<const SortedRowsOp*>(instruction.op.get());
  const std::optional<Collective> collective = instruction.collective();
  for (size_t i = 0; i < instruction.outputs.size(); ++i) {
    const std::byte* start = engine_.executor.pointer_to(instruction.outputs[i]);
    size_t bytes = instruction.outputs[i].bytes;
    if (sorted != nullptr && sorted->sorts_outputs())
      bytes = filled_part(engine_.executor, instruction, instruction.signature.outputs[i]).bytes();
    if (collective && collective->kind == Collective::Kind::reduce_scatter && bytes > collective->bytes()) {
      bytes = collective->bytes();  // in place, where the other parts are left in any state
      start += bytes * collective->group.index_of(engine_.world.rank());
    }
    add_to_checksum(start, bytes, /*is_on_host=*/false);
  }
  end_checksum();
  engine_.executor.drain();  // before another stream overwrites it
  instructions_.push_back(&instruction);
}

void Auditor::submit_twice(BatchQueue& queue, const HostBatch& batch, const MicroBatch::Header& header) {
  queue.run_passes(batch, header, *this);
  const std::vector<uint32_t> first = take_checksums();
  const std::vector<const Instruction*> instructions = std::exchange(instructions_, {});
  if (const StateRef& live = engine_.program.weights().statistics.master().state; live.spec.bytes() > 0) {
    Executor& executor = engine_.executor;
    executor.device().copy(executor.address_of(live),
                           executor.address_of(engine_.program.optimizer()->settled_statistics().state),
                           live.spec.bytes());
  }
  compare_replicas(/*has_gathered_weights=*/true);
  queue.submit(batch, header, this);
  instructions_.clear();

  // A collective mostly passes on what a kernel made on another rank, so it is blamed only if no kernel is.
  const std::vector<uint32_t> second = take_checksums();
  const int64_t index = std::ranges::mismatch(first, second).in1 - first.begin();
  const Instruction* differing = index < std::ssize(first) ? instructions[index] : nullptr;
  const std::array<int64_t, 2> own{differing == nullptr ? 2 : differing->collective() ? 1 : 0, index};
  const std::vector all = engine_.world.all_gather_values(own);
  const auto worst = std::ranges::min_element(all);
  if ((*worst)[0] == 2) return;
  blame(narrow<int>(worst - all.begin()), "gave other bits when the step was run again",
        differing != nullptr ? describe_with_source(differing->op->name(), differing->origin) : "");
}

void Auditor::compare_replicas(bool has_gathered_weights) {
  activity::begin("comparing the replicas' weights");
  struct Copy {
    StateRef state;
    std::string what;
    Axis holders;
  };
  std::vector<Copy> copies;
  const WeightLayout& weights = engine_.program.weights();
  for (const ParameterStore* store : {&weights.trained, &weights.frozen}) {
    for (const Bucket& bucket : store->buckets()) {
      if (bucket.is_sharded() &&
          !(has_gathered_weights && store->working().has_whole(bucket) && bucket.group))
        continue;
      copies.push_back({store->working().part(bucket, {0, bucket.elements}),
                        "the weights from " + bucket.name, bucket.gradient_group});
    }
  }
  for (const FrozenWeight& weight : weights.apart) {
    const Mesh& mesh = engine_.program.mesh();
    copies.push_back({weight.state, "the weights " + weight.spec.name(),
                      weight.spec.leader().is_stack ? mesh.expert_replicas : mesh.peers});
  }
  for (const LastingPart& part : engine_.program.optimizer()->lasting()) {
    if (!part.bucket().is_sharded() && part.store == &weights.trained)
      copies.push_back({part.own, fmt::format("the optimizer's {} from {}", part.kind, part.bucket().name),
                        part.bucket().gradient_group});
  }
  for (const Copy& copy : copies) {
    if (copy.holders.size() > 1)
      add_to_checksum(engine_.executor.address_of(copy.state), copy.state.spec.bytes(),
                      engine_.program.program().states[copy.state.state].is_on_host);
    end_checksum();
  }
  const std::vector<uint32_t> own = take_checksums();
  const World& world = engine_.world;
  const std::vector<std::string> all =
      world.all_gather({reinterpret_cast<const char*>(own.data()), own.size() * sizeof(uint32_t)});

  // The fewer ranks agree with one, the likelier it is at fault.
  double least_support = 1;
  std::string finding;
  for (size_t i = 0; i < copies.size(); ++i) {
    const Group& group = copies[i].holders.group;
    int agreeing = 0;
    int other = 0;
    for (int index = 0; index < group.size; ++index) {
      const int rank = group.member(world.rank(), index);
      std::memcmp(&all[rank][i * sizeof(uint32_t)], &own[i], sizeof(uint32_t)) == 0 ? ++agreeing
                                                                                    : other = rank;
    }
    if (const double support = static_cast<double>(agreeing) / group.size; support < least_support) {
      least_support = support;
      finding = fmt::format("has other bits in {} than rank {} on {}{}", copies[i].what, other,
                            world.hosts()[other],
                            2 * agreeing >= group.size ? ", and either may be at fault" : " and most others");
    }
  }
  const std::vector<double> supports = world.all_gather_values(least_support);
  if (const auto least = std::ranges::min_element(supports); *least < 1)
    blame(narrow<int>(least - supports.begin()), finding);
}

void Auditor::blame(int rank, const std::string& finding, const std::string& operation) const {
  const World& world = engine_.world;
  if (rank != world.rank()) world.barrier();  // which that rank never joins: its error ends the job
  Error error(
      Category::device,
      fmt::format(
          "rank {} on {} {}\nSuspect its hardware. No checkpoint has been saved since the audit found that.",
          rank, world.hosts()[rank], finding));
  error.operation = operation;
  throw error;
}

}  // namespace lockstep
