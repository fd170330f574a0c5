#include <algorithm>

#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/log.h>
#include <lockstep/data/datasets/tokens/cut_rows.h>

namespace lockstep {

void check_cut_rows(const FileSequence<TokenFile>& files, const MixedSource& source) {
  constexpr int64_t kMostRowsCounted = 2048;  // every rank counts, at every start
  const int64_t looks = std::min(source.samples, kMostRowsCounted);
  int64_t emptied = 0;
  std::string first;
  for (int64_t look = 0; look < looks; ++look) {
    activity::beat();
    const auto [file, row] = files.locate(source.first + look * source.samples / looks);
    if (file.loses_all_targets(row) && emptied++ == 0) first = fmt::format("row {} of {}", row, file.path());
  }
  if (emptied == 0) return;
  const std::string problem =
      fmt::format("data.truncate cuts off all targets of {} of {} {}rows, the first being {}", emptied, looks,
                  looks < source.samples ? "evenly spaced " : "", first);
  if (2 * emptied > looks)
    fail(Category::data, "{}\nRaise data.seq_len, or leave the rows with long prompts out of the data.",
         problem);
  warn(problem);
}

}  // namespace lockstep
