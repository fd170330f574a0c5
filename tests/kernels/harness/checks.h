#pragma once

#include <lockstep/kernels/check/case_graph.h>

// What every row of the table goes through. A check that fails throws an Error that says where and how.
namespace lockstep::cases {

/// Runs one kernel on guarded buffers and returns its outputs. It must give the same bits when captured and
/// replayed, and the same values with misaligned operands, in place and accumulating where the op allows
/// those, and on `peer` if there is one.
std::vector<Bytes> check_call(Device& device, const Call& call, const Tolerance& tolerance, Device* peer);

/// A case with its graph, its inputs, and all that the float64 reference says about them.
class Trial : CaseGraph {
 public:
  explicit Trial(const OpCase& op_case);

  /// Puts every node through `check_call`, compares the results with the reference and the gradients with its
  /// finite differences, and follows a NaN from each input to the results and from there to the gradients.
  void check(Device& device, Device* peer = nullptr) const;

 private:
  using Runner = std::function<std::vector<Bytes>(const Node&, const Call&)>;

  /// The derivative by one input along a direction, which is +1, -1 or 0 in each element.
  struct Slope {
    std::vector<std::pair<size_t, double>> direction;
    double wanted = 0;
  };
  struct Gradient {
    size_t input;
    Tensor tensor;
    std::vector<Slope> slopes;
  };
  struct NanProbe {
    size_t input, index;
    Results wanted;
  };

  std::vector<Slope> finite_differences(size_t input);
  void run(std::span<const Node> nodes, HostMemory& memory, const Runner& runner) const;
  void check_gradient(const Gradient& gradient, const Values& got) const;
  void check_nans(Device& device, const HostMemory& finished) const;

  const OpCase& case_;
  Results wanted_;
  std::vector<Gradient> gradients_;
  std::vector<NanProbe> nan_probes_;
};

}  // namespace lockstep::cases
