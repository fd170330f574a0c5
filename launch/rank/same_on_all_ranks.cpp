#include <sstream>

#include <lockstep/core/base/error.h>
#include <lockstep/launch/rank/same_on_all_ranks.h>

namespace lockstep {

void require_same_on_all_ranks(const World& world, const std::string& text) {
  const std::string first = world.broadcast(text);
  if (first != text) {
    std::istringstream theirs(first);
    std::istringstream ours(text);
    std::string their_line;
    std::string our_line;
    while (their_line == our_line && (theirs || ours)) {
      if (!std::getline(theirs, their_line)) their_line = "nothing more";
      if (!std::getline(ours, our_line)) our_line = "nothing more";
    }
    fail(Category::config,
         "ranks differ in their config, data or version\nrank 0 on {} has {}\nrank {} on {} has {}\n"
         "Every host needs the same program, files and command line.",
         world.hosts()[0], their_line, world.rank(), world.hosts()[world.rank()], our_line);
  }
  world.barrier();
}

}  // namespace lockstep
