#pragma once

#include <lockstep/compiler/plan/job_plan.h>

namespace lockstep {

/// Takes quick looks at the layouts of one job. It makes no checks, and builds as few programs as it can:
/// none for a layout that cannot fit, to judge by those that did not, and one for stages that are alike.
class Sketcher {
 public:
  Sketcher(const Experiment& experiment, const Cluster& cluster)
      : experiment_(experiment), cluster_(cluster) {}

  /// Nothing if the layout does not fit, or does not suit the model. It chooses a micro-batch size if there
  /// is none.
  std::optional<JobPlan> try_layout(const Layout& layout);

  /// For a layout that has that size. Nothing if it does not fit.
  std::optional<JobPlan> sketch_as_given(const Layout& layout);

  int programs_built() const { return programs_built_; }

 private:
  /// A layout that did not fit, and its fullest rank.
  struct Overflow {
    Layout layout;
    MemoryNeed need;
    int stage;
    std::vector<int> blocks_by_chunk;
  };

  // Each gives 0 if `known` says nothing about the layout.
  static size_t least_need_on_the_same_mesh(const Layout& layout, const Overflow& known);
  size_t least_need_with_more_stages(const Layout& layout, const Overflow& known) const;
  bool is_hopeless(const Layout& layout) const;

  const Experiment& experiment_;
  const Cluster& cluster_;
  std::vector<Overflow> too_large_;
  int programs_built_ = 0;
};

}  // namespace lockstep
