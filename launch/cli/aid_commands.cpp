#include <lockstep/core/base/log.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/format/output_guard.h>
#include <lockstep/experiment/schema/documents.h>
#include <lockstep/launch/cli/aid_commands.h>
#include <lockstep/launch/cli/options.h>
#include <lockstep/launch/rank/job.h>
#include <lockstep/tools/report/page.h>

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

void add_doctor_command(CLI::App& app, int& exit_code) {
  const auto device = std::make_shared<DeviceChoice>(DeviceChoice::automatic);
  CLI::App& command = *app.add_subcommand("doctor", "Check versions, devices, binding, kernels and links")
                           ->footer("Example: mpirun -n 8 lockstep doctor");
  add_device(command, *device);
  command.callback([device, &exit_code] { exit_code = run_doctor_job(*device); });
}

void add_report_command(CLI::App& app) {
  const auto runs = std::make_shared<std::vector<std::string>>();
  const auto output = std::make_shared<std::string>("report.html");
  CLI::App& command = *app.add_subcommand("report", "Chart one run, or compare several, on an HTML page")
                           ->footer("Example: lockstep report runs/small runs/large -o report.html");
  command.add_option("RUN", *runs, "Run folders, finished or not")->required();
  command.add_option("-o,--output", *output, "The page to write")->capture_default_str();
  command.callback([runs, output] {
    check_output(*output, OutputKind::text("a report of Lockstep's", "<title>Lockstep report</title>"));
    const std::string page = report_page(*runs);
    make_folder_of(*output);
    write_file_atomically(*output, page);
    say("Wrote " + *output);
  });
}

}  // namespace

void add_aid_commands(CLI::App& app, int& exit_code) {
  add_init_command(app);
  add_schema_command(app);
  add_doctor_command(app, exit_code);
  add_report_command(app);
}

}  // namespace lockstep
