#include <fmt/format.h>

#include <lockstep/core/settings/units.h>
#include <lockstep/train/profile/breakdown.h>

namespace lockstep {
namespace {

constexpr size_t kProductsShown = 12;

class ProfileTable {
 public:
  using Part = Breakdown::Part;

  explicit ProfileTable(std::span<const Breakdown> ranks)
      : ranks_(ranks), step_seconds_(line_of(Part::step).mean.seconds) {}

  std::string text() {
    text_ = fmt::format("{:<42}{:>10}{:>8}{:>8}{:>15}{}\n", "", "ms a step", "share", "calls", "rate",
                        ranks_.size() > 1 ? "   slowest" : "");
    add("kernels", line_of(Part::ops), /*has_rate=*/false);
    add_rows(Part::ops);
    add("exposed communication", line_of(Part::exposed));
    add_rows(Part::exposed);
    for (const std::string& name : names_in(Part::idle)) {
      if (name != kDataRow && name != kHostsRow && name != kRestRow) add(name, line_of(Part::idle, name));
    }
    for (const std::string_view name : {kDataRow, kHostsRow, kRestRow}) add(name, line_of(Part::idle, name));
    Line step = line_of(Part::step);
    step.mean.cost = {.flops = line_of(Part::ops).mean.cost.flops};
    add(kStepRow, step);

    if (!names_in(Part::products).empty()) text_ += "\nThe longest products, by shape\n";
    add_rows(Part::products, kProductsShown);
    if (!names_in(Part::collectives).empty()) text_ += "\nOn the communication stream, hidden or not\n";
    add_rows(Part::collectives);
    return text_;
  }

 private:
  struct Line {
    Breakdown::Row mean;
    size_t slowest_rank = 0;
    double slowest_seconds = 0;
  };

  // Of one row, or else of the whole part.
  Line line_of(Part part, std::optional<std::string_view> name = {}) const {
    const double weight = 1 / static_cast<double>(ranks_.size());
    Line line;
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      double seconds = 0;
      for (const auto& [key, row] : ranks_[rank].rows) {
        if (key.first != part || (name && key.second != *name)) continue;
        seconds += row.seconds;
        line.mean.cost += row.cost.times(weight);
      }
      line.mean.seconds += seconds * weight;
      if (seconds > line.slowest_seconds) line = {line.mean, rank, seconds};
    }
    return line;
  }

  // The longest first.
  std::vector<std::string> names_in(Part part) const {
    std::map<std::string, double> seconds;
    std::vector<std::string> names;
    for (const Breakdown& rank : ranks_) {
      for (const auto& [key, row] : rank.rows) {
        if (key.first != part) continue;
        if (!seconds.contains(key.second)) names.push_back(key.second);
        seconds[key.second] += row.seconds;
      }
    }
    std::ranges::stable_sort(names, std::greater(), [&](const std::string& name) { return seconds[name]; });
    return names;
  }

  static std::string rate_of(const Breakdown::Row& row) {
    const double bytes = row.cost.bytes_moved() + row.cost.bytes_exchanged;
    if (row.seconds <= 0) return "";
    if (row.cost.flops > 0) return format_quantity(row.cost.flops / row.seconds, "FLOP/s");
    return bytes > 0 ? format_quantity(bytes / row.seconds, "B/s") : "";
  }

  void add(std::string_view name, const Line& line, bool has_rate = true) {
    const double calls = line.mean.cost.kernels + line.mean.cost.collectives;
    text_ += fmt::format("{:<42}{:>10.3f}{:>7.1f}%{:>8}{:>15}", name, line.mean.seconds * 1e3,
                         100 * line.mean.seconds / step_seconds_,
                         calls > 0 ? fmt::format("{:.6g}", calls) : "", has_rate ? rate_of(line.mean) : "");
    if (ranks_.size() > 1 && line.slowest_seconds > 0)
      text_ += fmt::format("   rank {}: {:.3f}", line.slowest_rank, line.slowest_seconds * 1e3);
    text_.erase(text_.find_last_not_of(' ') + 1);
    text_ += '\n';
  }

  void add_rows(Part part, size_t most = SIZE_MAX) {
    std::vector<std::string> names = names_in(part);
    names.resize(std::min(names.size(), most));
    for (const std::string& name : names) add("  " + name, line_of(part, name));
  }

  std::span<const Breakdown> ranks_;
  double step_seconds_;
  std::string text_;
};

}  // namespace

std::string profile_table(std::span<const Breakdown> ranks) {
  return ProfileTable(ranks).text();
}

}  // namespace lockstep
