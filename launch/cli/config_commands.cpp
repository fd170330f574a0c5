#include <lockstep/core/base/log.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/format/output_guard.h>
#include <lockstep/experiment/schema/documents.h>
#include <lockstep/launch/cli/commands.h>

namespace lockstep {
namespace {

struct InitRequest {
  std::string file = "experiment.yaml";
  std::string family = starter_families()[0];
  bool force = false;
};

void write_starter(const InitRequest& request) {
  constexpr std::string_view kSchemaFile = "lockstep.schema.json";
  const std::filesystem::path file = request.file;
  if (file.filename() == kSchemaFile)
    fail(Category::config, "{} is the name of the schema that goes beside the config\nGive another.",
         kSchemaFile);
  if (!file.has_extension() && std::ranges::count(starter_families(), request.file) > 0) {
    fail(Category::config, "{0} is a family, where the config's name was expected\nWrite --model {0}.",
         request.file);
  }
  check_output(file, OutputKind::anything());
  check_output(file.parent_path() / kSchemaFile, OutputKind::text("Lockstep's schema", kSchemaTitle));
  if (exists(resolved_path(file)) && !request.force)
    fail(Category::config, "{} exists\nGive another name, or --force to replace it.", request.file);
  const KeySurvey survey = KeySurvey::take();
  make_folder_of(file);
  write_file_atomically(file, starter_config(survey, request.family, kSchemaFile));
  write_file_atomically(file.parent_path() / kSchemaFile, json_schema(survey) + '\n');
  say(fmt::format("Wrote {}, whose first lines say what to do next, and beside it {} for editors.",
                  request.file, kSchemaFile));
}

}  // namespace

void add_init_command(CLI::App& app) {
  const auto request = std::make_shared<InitRequest>();
  CLI::App& command = *app.add_subcommand("init", "Write a commented config to start from")
                           ->footer("Example: lockstep init digits.yaml --model convnet");
  command.add_option("FILE", request->file, "The config to write")->capture_default_str();
  command.add_option("--model", request->family, "The family")
      ->transform(CLI::IsMember(starter_families(), CLI::ignore_case))
      ->capture_default_str();
  command.add_flag("--force", request->force, "Replace the file if it exists");
  command.callback([request] { write_starter(*request); });
}

void add_schema_command(CLI::App& app) {
  const auto as_markdown = std::make_shared<bool>();
  CLI::App& command = *app.add_subcommand("schema", "Print every config key, as a JSON Schema")
                           ->footer("Example: lockstep schema > lockstep.schema.json");
  command.add_flag("--markdown", *as_markdown, "Print a reference for people instead");
  command.callback(
      [as_markdown] { print_line((*as_markdown ? key_reference : json_schema)(KeySurvey::take())); });
}

}  // namespace lockstep
