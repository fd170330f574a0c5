#include <cmath>
#include <map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <lockstep/compiler/plan/cost.h>
#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/clock.h>
#include <lockstep/core/base/error.h>
#include <lockstep/data/files/file.h>
#include <lockstep/train/profile/profiler.h>

namespace lockstep {
namespace {

std::string trace_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string trace_shapes(const std::vector<TensorSpec>& specs) {
  std::string text;
  for (const TensorSpec& spec : specs) text += (text.empty() ? "" : ", ") + to_string(spec);
  return trace_string(text);
}

std::string_view trace_phase(const Timeline::Span& span) {
  const CallSite& origin = span.instruction->origin;
  if (span.micro_batch == kNoMicroBatch) return "update";
  if (origin.recomputed) return "recomputed";
  return origin.backward ? "backward" : "forward";
}

std::string name_of_host_span(const Timeline::HostSpan& span) {
  switch (span.task) {
    case HostTask::reading:
      return "waiting for data";
    case HostTask::agreeing:
      return "waiting for other ranks' hosts";
    case HostTask::queueing:
      return span.section != nullptr ? span.section->name : "packing the batch";
    case HostTask::awaiting:
      return "waiting for the device";
    case HostTask::reporting:
      return "writing metrics";
    case HostTask::evaluating:
      return "evaluation";
    case HostTask::saving:
      return "checkpoint";
  }
  return {};
}

// A host's ranks share its clock. All hosts start theirs on leaving one barrier.
double seconds_after_first_of_host(const Timeline& timeline, const World& world) {
  const std::vector<Timeline::Clock::time_point> starts = world.all_gather_values(timeline.started());
  Timeline::Clock::time_point first = timeline.started();
  for (const int rank : world.local_ranks()) first = std::min(first, starts[rank]);
  return Seconds(timeline.started() - first).count();
}

/// One rank's events, as members of a JSON list.
class RankTrace {
 public:
  RankTrace(const Timeline& timeline, const World& world)
      : rank_(world.rank()), offset_(seconds_after_first_of_host(timeline, world)) {
    add_metadata("process_name", kHost, "name",
                 trace_string(fmt::format("rank {} on {}", rank_, world.hosts()[rank_])));
    add_metadata("process_sort_index", kHost, "sort_index", std::to_string(rank_));
    add_metadata("thread_name", kHost, "name", trace_string("host"));
    add_metadata("thread_name", kCompute, "name", trace_string("compute stream"));
    add_metadata("thread_name", kCommunication, "name", trace_string("communication stream"));
    for (const Timeline::HostSpan& span : timeline.host())
      add_slice(kHost, "host", name_of_host_span(span), span, "");
    for (const Timeline::Span& span : timeline.on(Stream::compute)) {
      if (span.instruction->stream == Stream::compute) {
        add_work(kCompute, "kernel", span);
      } else {
        add_slice(kCompute, "exposed", "held up by " + op_and_phase(*span.instruction), span,
                  R"(,"module":)" + trace_string(span.instruction->origin.module));
      }
    }
    for (const Timeline::Span& span : timeline.on(Stream::communication))
      add_work(kCommunication, "collective", span);
  }

  const std::vector<char>& text() const { return text_; }

 private:
  static constexpr int kHost = 0;
  static constexpr int kCompute = 1;
  static constexpr int kCommunication = 2;

  // Perfetto takes the ids for a kernel's: 0 is special, and no two processes may share a thread.
  void begin_event(char type, int track) {
    const int process = 3 * rank_ + 1;
    fmt::format_to(std::back_inserter(text_), "{}\n{{\"ph\":\"{}\",\"pid\":{},\"tid\":{},",
                   rank_ == 0 && text_.empty() ? "" : ",", type, process, process + track);
  }

  void add_metadata(std::string_view name, int track, std::string_view key, std::string_view value) {
    begin_event('M', track);
    fmt::format_to(std::back_inserter(text_), R"("name":"{}","args":{{"{}":{}}}}})", name, key, value);
  }

  // Eighths are exact in binary and in nanoseconds, so no reader's rounding makes neighbours overlap.
  double microseconds(double seconds) const { return std::round((seconds + offset_) * 8e6) / 8; }

  template <class Span>
  void add_slice(int track, std::string_view category, std::string_view name, const Span& span,
                 std::string_view arguments) {
    begin_event('X', track);
    fmt::format_to(std::back_inserter(text_),
                   R"("cat":"{}","name":{},"ts":{:.3f},"dur":{:.3f},"args":{{"step":{}{}}}}})", category,
                   trace_string(name), microseconds(span.start),
                   microseconds(span.end) - microseconds(span.start), span.step, arguments);
    activity::beat();
  }

  void add_work(int track, std::string_view category, const Timeline::Span& span) {
    const auto [known, is_new] = arguments_.try_emplace(span.instruction);
    if (is_new) known->second = arguments_of(span);
    const std::string pass =
        span.micro_batch == kNoMicroBatch ? "" : fmt::format(R"(,"micro_batch":{})", span.micro_batch);
    add_slice(track, category, op_and_phase(*span.instruction), span, pass + known->second);
  }

  std::string arguments_of(const Timeline::Span& span) const {
    const Instruction& instruction = *span.instruction;
    const Where& source = instruction.origin.source;
    const Cost cost = Cost::of(instruction);
    const std::string text =
        fmt::format(R"(,"op":{},"module":{},"phase":"{}","source":{},"inputs":{},"outputs":{})",
                    trace_string(instruction.op->name()), trace_string(instruction.origin.module),
                    trace_phase(span), trace_string(fmt::format("{}:{}", source.file_name(), source.line())),
                    trace_shapes(instruction.signature.inputs), trace_shapes(instruction.signature.outputs));
    if (const std::optional<Collective> collective = instruction.collective()) {
      return text + fmt::format(R"(,"collective":{},"bytes_exchanged":{:.0f})",
                                trace_string(to_string(*collective, rank_)), cost.bytes_exchanged);
    }
    return text + fmt::format(R"(,"flops":{:.0f},"bytes_read":{:.0f},"bytes_written":{:.0f})", cost.flops,
                              cost.bytes_read, cost.bytes_written);
  }

  int rank_;
  double offset_;
  std::map<const Instruction*, std::string> arguments_;
  std::vector<char> text_;
};

}  // namespace

void write_trace(const std::filesystem::path& file, const Timeline& timeline, const World& world) {
  std::optional<StagedFile> staged;
  std::optional<OutputFile> output;
  std::optional<Error> failure;
  world.visit_on_first(RankTrace(timeline, world).text(), [&](const std::vector<char>& events) {
    if (failure) return;
    try {
      if (!output) output.emplace(staged.emplace(file).path()).write(R"({"traceEvents":[)");
      output->write(std::as_bytes(std::span(events)));
    } catch (const Error& error) {
      failure = error;
    }
  });
  if (failure) throw Error(*failure);
  if (!output) return;
  output->write("\n]}\n");
  output->finish();
  staged->publish();
}

}  // namespace lockstep
