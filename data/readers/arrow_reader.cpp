#include <algorithm>
#include <utility>

#include <arrow_child.h>
#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/readers/arrow_reader.h>

namespace lockstep {

ArrowReader::ArrowReader(ArrowForm form) : form_(std::move(form)), python_(kArrowChildModules, "pyarrow") {}

bool ArrowReader::reads(const std::filesystem::path& path) {
  constexpr std::string_view kStreamSignature = "\xFF\xFF\xFF\xFF";  // as in the folders of `datasets`
  const InputFile file(path);
  std::string start(std::min<int64_t>(file.size(), 8), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  return start.starts_with(InputStream::kParquetSignature) ||
         start.starts_with(InputStream::kArrowSignature) || start.starts_with(kStreamSignature);
}

CsvOptions ArrowReader::csv_form(CsvOptions options) {
  return {.label = std::move(options.label),
          .ignored = std::move(options.ignored),
          .classes = std::move(options.classes),
          .delimiter = ',',
          .has_header = true,
          .has_quotes = true};
}

InputStream ArrowReader::open(const std::filesystem::path& path, std::function<void(double)> on_read) {
  expect(std::exchange(has_ended_, false), "the last file was read to its end");
  name_ = path;
  on_read_ = std::move(on_read);
  python_.send({{"path", PythonReader::in_hex(path)}, {"columns", form_.columns}, {"is_csv", form_.is_csv}});
  return {name_, std::bind_front(&ArrowReader::read, this), form_.is_csv ? 1 : 0};
}

size_t ArrowReader::read(std::span<char> bytes) {
  size_t done = 0;
  while (done < bytes.size() && !has_ended_) {
    if (position_ == batch_.size()) {
      const nlohmann::json facts = python_.receive(name_, batch_);
      position_ = 0;
      has_ended_ = facts.contains("is_last");
      on_read_(facts.at("share"));
    }
    const size_t count = batch_.copy(&bytes[done], bytes.size() - done, position_);
    position_ += count;
    done += count;
  }
  return done;
}

}  // namespace lockstep
