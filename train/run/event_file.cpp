#include <array>
#include <bit>

#include <event.pb.h>
#include <fmt/format.h>

#include <lockstep/core/base/clock.h>
#include <lockstep/train/run/event_file.h>

namespace lockstep {
namespace {

constexpr std::string_view kEventFileStart = "events.out.tfevents.";
constexpr std::string_view kEventFileEnd = ".lockstep";

// A record's checksum is a rotated CRC-32C, which zlib does not have.
uint32_t record_checksum(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0x82F63B78;
    }
    return table;
  }();
  uint32_t crc = ~0U;
  for (const char byte : bytes) crc = crc >> 8 ^ kTable[(crc ^ static_cast<uint8_t>(byte)) & 0xFF];
  return std::rotr(~crc, 15) + 0xA282EAD8;
}

std::string as_record(const board::Event& event) {
  const auto raw = [](auto number) {
    return std::string(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  const std::string body = event.SerializeAsString();
  const std::string length = raw(uint64_t{body.size()});
  return length + raw(record_checksum(length)) + body + raw(record_checksum(body));
}

std::optional<std::string> tag_of(const std::string& key) {
  for (const char* unplotted : {"time", "resumed", "skipped", "eval_samples"}) {
    if (key == unplotted) return std::nullopt;
  }
  if (key.starts_with("eval_")) return "eval/" + key.substr(key.find('_') + 1);
  if (key.starts_with("model/")) return key;
  const bool is_about_speed = key.ends_with("_s") || key.ends_with("_bytes") || key == "mfu";
  return (is_about_speed ? "perf/" : "train/") + key;
}

// A TensorBoard that is running moves on only to a name that sorts later, and only while its file exists.
std::filesystem::path replace_event_files(const std::filesystem::path& folder, double now) {
  create_directories(folder);
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kEventFileStart) && name.ends_with(kEventFileEnd)) resize_file(entry.path(), 0);
  }
  return folder / fmt::format("{}{:.6f}{}", kEventFileStart, now, kEventFileEnd);
}

}  // namespace

EventFile::EventFile(const std::filesystem::path& folder, const std::filesystem::path& metrics)
    : time_(unix_time()), file_(replace_event_files(folder, time_)) {
  board::Event event;
  event.set_wall_time(time_);
  event.set_file_version("brain.Event:2");
  file_.write(as_record(event));
  event.clear_file_version();
  event.mutable_session_log()->set_status(1);  // a start at step 0, at which readers drop what they hold
  file_.write(as_record(event));
  read_metrics(metrics, [&](const MetricsLine& line, int64_t /*end*/) {
    add(line);
    return true;
  });
}

void EventFile::add(const MetricsLine& line) {
  time_ = line.find("time").value_or(time_);
  board::Event event;
  event.set_wall_time(time_);
  event.set_step(line.step);
  for (const auto& [key, value] : line.values) {
    const std::optional<std::string> tag = tag_of(key);
    if (!tag) continue;
    board::Scalar& scalar = *event.mutable_summary()->add_value();
    scalar.set_tag(*tag);
    scalar.set_simple_value(static_cast<float>(value));
  }
  file_.write(as_record(event));
}

}  // namespace lockstep
