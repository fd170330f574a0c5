#pragma once

#include <map>
#include <vector>

#include <lockstep/train/batch_queue.h>
#include <lockstep/train/engine.h>

namespace lockstep {

/// Looks for hardware that computes wrongly and says nothing. All ranks make the same calls. A finding is a
/// `device` error on the rank that is at fault, and the call then returns on none.
class Auditor final : private Inspector {
 public:
  explicit Auditor(Engine& engine);

  /// Runs the step's passes, and then submits the step, and compares what each instruction gave both times.
  void submit_twice(BatchQueue& queue, const HostBatch& batch, const MicroBatch::Header& header);

  /// Compares the weights and the optimizer's state that several replicas hold.
  void compare_replicas(bool has_gathered_weights);

 private:
  void before(const Instruction& /*instruction*/) override {}
  void after(const Instruction& instruction) override;

  void add_to_checksum(const std::byte* start, size_t bytes, bool is_on_host);
  void end_checksum();
  std::vector<uint32_t> take_checksums();
  void fetch();
  [[noreturn]] void blame(int rank, const std::string& finding, const std::string& operation = "") const;

  Engine& engine_;
  Memory on_device_;
  Memory on_host_;
  size_t used_ = 0;  // of the words in those two
  uint32_t of_host_memory_ = 0;
  std::map<size_t, Kernel> kernels_;  // by bytes
  std::vector<uint32_t> checksums_;
  std::vector<const Instruction*> instructions_;
};

}  // namespace lockstep
