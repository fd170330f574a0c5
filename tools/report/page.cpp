#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/core/settings/units.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/tools/report/chart.h>
#include <lockstep/tools/report/page.h>
#include <lockstep/train/run/folder.h>
#include <lockstep/train/run/metrics.h>

namespace lockstep {
namespace {

// Okabe and Ito's colours, which people with any colour vision tell apart, and some more.
constexpr std::array kRunColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9",
                                 "#8c6d31", "#7b4fc9", "#7f7f7f", "#b2182b", "#8faa00", "#00a0b0"};

constexpr std::string_view kPageStart = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Lockstep report</title>
<style>
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
body { max-width: 1180px; margin: 24px auto; padding: 0 16px }
h1 { font-size: 22px } h2, figcaption { font-size: 15px; font-weight: 600 }
.table { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 4px 18px 4px 0; text-align: left; border-bottom: 1px solid #8884; vertical-align: top }
pre { white-space: pre-wrap; overflow-wrap: anywhere }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 20px }
figure { margin: 0 } text { font-size: 12px; fill: currentColor; opacity: .75 }
.grid { stroke: #8883 } .axis { stroke: #888 }
polyline { fill: none; stroke: currentColor; stroke-width: 1.5; stroke-linejoin: round }
polygon { fill: currentColor; opacity: .2 } circle { fill: currentColor }
.restart { stroke: currentColor; stroke-dasharray: 4 4 } .broken { stroke: currentColor; stroke-width: 1.5 }
)";

struct ReportedRun {
  explicit ReportedRun(const std::string& folder);

  /// The finite values of a key.
  std::vector<double> values(const std::string& key) const;

  std::string name;
  std::optional<RunStatus> status;
  std::map<std::string, std::string> config;  ///< By dotted key.
  std::map<std::string, std::vector<ChartPoint>> series;
  std::vector<double> restarts;
  int64_t last_step = 0;
};

void flatten_config(const Setting& node, const std::string& prefix,
                    std::map<std::string, std::string>& flat) {
  for (const Setting& child : node.children) {
    if (child.kind == Setting::Kind::mapping) {
      flatten_config(child, prefix + child.key + '.', flat);
    } else {
      flat[prefix + child.key] = to_yaml(child);
    }
  }
}

// A branch's curves start with its trunk's, if that is still there. Returns the count of damaged lines.
int64_t read_with_trunks(const RunFolder& run, int64_t last_step, int depth,
                         const std::function<void(const MetricsLine&)>& visit) {
  constexpr int kDeepestBranch = 100;
  if (depth < kDeepestBranch && is_regular_file(run.trunk())) {
    const std::filesystem::path checkpoint = MappedFile(run.trunk()).text();
    const std::string name = checkpoint.filename();
    const int64_t step = parse_integer(name.substr(name.find('-') + 1)).value_or(0);
    read_with_trunks({checkpoint.parent_path().parent_path(), /*writes=*/false}, std::min(step, last_step),
                     depth + 1, visit);
  }
  return read_metrics(run.metrics(), [&](const MetricsLine& line, int64_t /*end*/) {
    if (line.step <= last_step) visit(line);
    return line.step <= last_step;
  });
}

ReportedRun::ReportedRun(const std::string& folder) : name(folder), status(read_status(folder)) {
  const RunFolder files(folder, /*writes=*/false);
  if (!status && !is_regular_file(files.metrics())) {
    fail(Category::data, "{} is not a run: it has no {}\nGive the folder that a config names as its output.",
         folder, files.metrics().filename().string());
  }
  const int64_t damaged = read_with_trunks(files, INT64_MAX, 0, [&](const MetricsLine& line) {
    const auto step = static_cast<double>(last_step = line.step);
    for (const auto& [key, value] : line.values) series[key].push_back({step, value});
    if (line.find("resumed")) restarts.push_back(step);
  });
  if (damaged > 0)
    warn(fmt::format("{} has damaged lines, which are left out: {}", files.metrics().string(), damaged));
  if (!exists(files.config())) return;
  try {
    flatten_config(parse_yaml_tree(std::string(MappedFile(files.config()).text()), {.file = files.config()}),
                   "", config);
  } catch (const Error& error) {
    warn(fmt::format("the config of {} is left out: {}", folder, error.message));
  }
}

std::vector<double> ReportedRun::values(const std::string& key) const {
  std::vector<double> finite;
  if (!series.contains(key)) return finite;
  for (const ChartPoint& point : series.at(key)) {
    if (std::isfinite(point.value)) finite.push_back(point.value);
  }
  return finite;
}

std::string as_html(std::string_view text) {
  std::string html;
  for (const char letter : terminal_safe_lines(repaired_utf8(text))) {
    const bool is_markup = letter == '<' || letter == '>' || letter == '&' || letter == '"' || letter == '\'';
    html += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return html;
}

/// A row of a table that has a column for each run. It is left out if no run has a cell.
std::string table_row(const std::vector<ReportedRun>& runs, std::string_view title,
                      const std::function<std::string(const ReportedRun&)>& cell_of) {
  std::string cells;
  bool is_empty = true;
  for (const ReportedRun& run : runs) {
    const std::string cell = cell_of(run);
    is_empty &= cell.empty();
    cells += "<td>" + as_html(cell);
  }
  return is_empty ? "" : fmt::format("<tr><th>{}{}\n", as_html(title), cells);
}

std::string run_table(const std::vector<ReportedRun>& runs, const std::string& rows) {
  std::string html = R"(<div class="table"><table><tr><td>)";
  for (size_t i = 0; i < runs.size(); ++i)
    html += fmt::format(R"(<th><span class="c{}">■</span> {})", i, as_html(runs[i].name));
  return html + "\n" + rows + "</table></div>\n";
}

std::string summary_rows(const std::vector<ReportedRun>& runs) {
  using Values = std::vector<double>;
  const auto last = [](const Values& values) { return values.back(); };
  const auto least = [](const Values& values) { return std::ranges::min(values); };
  const auto most = [](const Values& values) { return std::ranges::max(values); };
  const auto median = [](Values values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
  };
  const auto rounded = [](double value) { return fmt::format("{:.4g}", value); };
  const auto whole = [](double value) { return fmt::format("{:.0f}", value); };
  const auto percent = [](double value) { return fmt::format("{:.1f}%", 100 * value); };
  const auto size = [](double value) {
    return format_size(static_cast<size_t>(std::clamp(value, 0.0, 1e18)));
  };

  std::string rows = table_row(runs, "State", [](const ReportedRun& run) {
    return fmt::format("{} at step {}", run.status ? name_of(run.status->state) : "unknown", run.last_step);
  });
  const auto add = [&](std::string_view title, const std::string& key, const auto& pick, const auto& show) {
    rows += table_row(runs, title, [&](const ReportedRun& run) {
      const Values values = run.values(key);
      return values.empty() ? "" : show(pick(values));
    });
  };
  add("Last finite loss", "loss", last, rounded);
  add("Least evaluation loss", "eval_loss", least, rounded);
  add("Last evaluation accuracy", "eval_accuracy", last, percent);
  add("Tokens a second, median", "tokens_per_s", median, whole);
  add("Samples a second, median", "samples_per_s", median, whole);
  add("Model FLOP utilisation, median", "mfu", median, percent);
  add("Most memory on a rank", "memory_bytes", most, size);
  add("Skipped steps", "skipped_steps", last, whole);
  return rows + table_row(runs, "Restarts",
                          [](const ReportedRun& run) { return std::to_string(run.restarts.size()); });
}

std::string differing_config_rows(const std::vector<ReportedRun>& runs) {
  std::set<std::string> keys;
  for (const ReportedRun& run : runs) {
    for (const auto& [key, value] : run.config) keys.insert(key);
  }
  keys.erase("output");
  std::string rows;
  for (const std::string& key : keys) {
    const auto value = [&](const ReportedRun& run) {
      return run.config.contains(key) ? run.config.at(key) : "";
    };
    if (std::ranges::any_of(runs, [&](const ReportedRun& run) { return value(run) != value(runs[0]); }))
      rows += table_row(runs, key, value);
  }
  return rows;
}

std::string chart_figures(const std::vector<ReportedRun>& runs) {
  struct Figure {
    const char* key;
    const char* title;
    bool starts_at_zero = false;
  };
  std::string html;
  for (const auto& [key, title, starts_at_zero] : {Figure{"loss", "Loss"},
                                                   {"eval_loss", "Evaluation loss"},
                                                   {"grad_norm", "Gradient norm"},
                                                   {"lr", "Learning rate", true},
                                                   {"tokens_per_s", "Tokens a second", true},
                                                   {"samples_per_s", "Samples a second", true},
                                                   {"eval_accuracy", "Evaluation accuracy"}}) {
    std::vector<Curve> curves;
    for (int i = 0; i < std::ssize(runs); ++i) {
      if (runs[i].series.contains(key)) curves.push_back({i, runs[i].series.at(key), runs[i].restarts});
    }
    if (curves.empty()) continue;
    html += fmt::format("<figure><figcaption>{}</figcaption>{}</figure>\n", title,
                        draw_chart(curves, starts_at_zero));
  }
  return html;
}

}  // namespace

std::string report_page(const std::vector<std::string>& folders) {
  if (folders.size() > kRunColours.size())
    fail(Category::config, "a report compares at most {} runs, and these are {}", kRunColours.size(),
         folders.size());
  const std::vector<ReportedRun> runs(folders.begin(), folders.end());
  std::string html(kPageStart);
  for (size_t i = 0; i < runs.size(); ++i)
    html += fmt::format(".c{} {{ color: {} }}\n", i, kRunColours.at(i));
  html += "</style>\n<h1>Lockstep report</h1>\n" + run_table(runs, summary_rows(runs));
  for (const ReportedRun& run : runs) {
    if (run.status && run.status->error)
      html += fmt::format("<h2>{} failed</h2><pre>{}</pre>\n", as_html(run.name),
                          as_html(run.status->error->report()));
  }
  html +=
      "<p>Charts go by step. A dashed line marks a restart, and a cross a value that is not finite. Where "
      "steps "
      "outnumber pixels, a line is their mean and its band their range.</p>\n"
      "<div class=\"charts\">\n" +
      chart_figures(runs) + "</div>\n";
  if (const std::string rows = differing_config_rows(runs); !rows.empty())
    html += "<h2>Where the configs differ</h2>\n" + run_table(runs, rows);
  return html + "</html>\n";
}

}  // namespace lockstep
