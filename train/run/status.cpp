#include <fstream>

#include <nlohmann/json.hpp>

#include <lockstep/data/files/file.h>
#include <lockstep/train/run/status.h>

namespace lockstep {

NLOHMANN_JSON_SERIALIZE_ENUM(RunStatus::State, {{RunStatus::State::running, "running"},
                                                {RunStatus::State::finished, "finished"},
                                                {RunStatus::State::stopped, "stopped"},
                                                {RunStatus::State::failed, "failed"}})
NLOHMANN_JSON_SERIALIZE_ENUM(StopReason, {{StopReason::time_limit, "time_limit"},
                                          {StopReason::signal, "signal"},
                                          {StopReason::stop_file, "stop_file"}})

namespace {

using Json = nlohmann::ordered_json;

constexpr int kStatusVersion = 1;

Json error_to_json(const Error& error) {
  Json json{{"category", name_of(error.category)},
            {"rank", error.rank.value_or(0)},
            {"message", error.message},
            {"recoverable", error.recoverable}};
  if (error.step) json["step"] = *error.step;
  if (!error.operation.empty()) json["operation"] = error.operation;
  return json;
}

Error error_from_json(const Json& json) {
  using enum Category;
  Error error(internal, json.at("message"));
  for (const Category category : {config, data, memory, numerical, device, distributed, io}) {
    if (json.at("category").get<std::string>() == name_of(category)) error.category = category;
  }
  error.rank = json.at("rank").get<int>();
  error.recoverable = json.at("recoverable");
  if (json.contains("step")) error.step = json["step"].get<int64_t>();
  error.operation = json.value("operation", "");
  return error;
}

}  // namespace

std::string name_of(RunStatus::State state) {
  return Json(state);
}

void write_status(const std::filesystem::path& folder, const RunStatus& status) {
  Json json{{"version", kStatusVersion}, {"state", status.state}, {"step", status.step}};
  if (status.micro_batch_size) json["micro_batch_size"] = *status.micro_batch_size;
  if (status.reason) json["reason"] = *status.reason;
  if (status.error) json["error"] = error_to_json(*status.error);
  // A message can quote a file name that is not UTF-8.
  write_file_atomically(folder / "status.json",
                        json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

std::optional<RunStatus> read_status(const std::filesystem::path& folder) {
  try {
    const Json json = Json::parse(std::ifstream(folder / "status.json"));
    if (json.at("version") != kStatusVersion) return std::nullopt;
    RunStatus status{json.at("state").get<RunStatus::State>(), json.at("step").get<int64_t>()};
    if (json.contains("micro_batch_size")) status.micro_batch_size = json["micro_batch_size"].get<int64_t>();
    if (json.contains("reason")) status.reason = json["reason"].get<StopReason>();
    if (json.contains("error")) status.error = error_from_json(json["error"]);
    return status;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

bool has_finished(const std::filesystem::path& folder) {
  return read_status(folder).value_or(RunStatus()).state == RunStatus::State::finished;
}

}  // namespace lockstep
