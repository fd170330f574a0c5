#include <lockstep/core/base/log.h>
#include <lockstep/core/base/strings.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/files/model_cache.h>
#include <lockstep/data/format/output_guard.h>
#include <lockstep/data/inspect/describe_file.h>
#include <lockstep/launch/cli/commands.h>
#include <lockstep/tools/inspect/inspect.h>
#include <lockstep/tools/report/page.h>

namespace lockstep {

void add_inspect_command(CLI::App& app) {
  const auto path = std::make_shared<std::string>();
  const auto options = std::make_shared<InspectOptions>();
  CLI::App& command = *app.add_subcommand("inspect", "Describe a data file, a model, a checkpoint or a run")
                           ->footer("Example: lockstep inspect chats.h5 --sample 3");
  command.add_option("FILE_OR_FOLDER", *path, "The other options are for an HDF5 file")->required();
  command.add_option("--sample", options->sample, "The one to show, from 0");
  command.add_option("--dataset", options->dataset, "The dataset that it is in");
  command.add_option("--mask", options->mask, "The dataset that says which tokens carry loss");
  command.add_option("--seq-len", options->seq_len, "Its length, in a stream of tokens")
      ->check(CLI::Range(1, 1 << 20));
  command.add_option("--tokenizer", options->tokenizer, "bytes or a folder, for a file that has none");
  command.callback([path, options, &command] {
    *path = find_model(*path);
    const bool is_data = !std::filesystem::is_directory(*path) && !path->ends_with(".safetensors");
    if (!is_data && command.parse_order().size() > 1)
      fail(Category::config, "the options are for an HDF5 file, and {} is none", *path);
    print_line(is_data ? describe_data_file(*path, *options) : terminal_safe_lines(describe_weights(*path)));
  });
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

}  // namespace lockstep
