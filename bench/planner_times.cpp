// Prints the planner's seconds on an H100 for each line of standard input, for planner_rates.py:
//   product M N K
//   all_reduce|all_gather|reduce_scatter|all_to_all RANKS ELEMENTS_OF_THE_WHOLE

#include <iostream>

#include <lockstep/compiler/plan/hardware.h>

int main() {
  using namespace lockstep;
  using enum Collective::Kind;
  const Cluster cluster{Hardware::gpu("h100"), 8};
  int64_t first = 0;
  int64_t second = 0;
  for (std::string name; std::cin >> name >> first >> second;) {
    if (int64_t k = 0; name == "product" && std::cin >> k) {
      const auto bytes = static_cast<double>(2 * (first * second + (first + second) * k));
      std::cout << cluster.hardware.burst_seconds(first, second, k, bytes) << '\n';
    }
    for (const Collective::Kind kind : {all_reduce, all_gather, reduce_scatter, all_to_all}) {
      if (name != name_of(kind)) continue;
      const int64_t count = kind == all_reduce ? second : second / first;
      std::cout << cluster.collective_seconds({kind, {1, static_cast<int>(first)}, DType::f16, count})
                << '\n';
    }
  }
}
