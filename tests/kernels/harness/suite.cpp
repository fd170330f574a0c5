#include "suite.h"

#include <algorithm>
#include <thread>

#include <gtest/gtest.h>

#include <lockstep/kernels/cpu/device.h>

#include "checks.h"

namespace lockstep::cases {
namespace {

class Row : public testing::Test {
 public:
  Row(const OpCase& op_case, const std::vector<Backend>& backends) : case_(op_case), backends_(backends) {}

  void TestBody() override {
    const Trial trial(case_);
    for (const Backend& backend : backends_) {
      if (backend.takes && !backend.takes(case_)) continue;
      const std::shared_ptr<Device> device = backend.open();
      std::optional<cpu::CpuDevice> peer;
      if (device->target().kind != DeviceKind::cpu) peer.emplace(peer_threads(), cpu::kernel_table());
      try {
        trial.check(*device, peer ? &*peer : nullptr);
      } catch (const Error& error) {
        ADD_FAILURE() << case_.op << "." << case_.name << " on " << backend.name << ": " << error.message;
      }
    }
  }

 private:
  // Only the cases that are too large for a reference are worth waking threads for.
  int peer_threads() const {
    return case_.reference ? 1 : std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, 8);
  }

  const OpCase& case_;
  const std::vector<Backend>& backends_;
};

}  // namespace

int run_table(int argc, char** argv, const std::vector<Backend>& backends,
              void (*add_more_rows)(Table&, DType)) {
  testing::InitGoogleTest(&argc, argv);
  Table table;
  for (const DType precision : kPrecisions) {
    std::ranges::move(table_in(precision).cases, std::back_inserter(table.cases));
    if (add_more_rows != nullptr) add_more_rows(table, precision);
  }
  for (const OpCase& op_case : table.cases) {
    testing::RegisterTest(op_case.op.c_str(), op_case.name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                          [&] { return new Row(op_case, backends); });
  }
  return RUN_ALL_TESTS();
}

}  // namespace lockstep::cases
