#include <algorithm>
#include <map>

#include <lockstep/data/prepare/inputs.h>
#include <lockstep/data/prepare/job.h>
#include <lockstep/data/readers/array_file.h>

namespace lockstep {
namespace {

/// The inputs that go to one dataset, one after another.
struct JoinedArray {
  ElementType type;
  Shape shape;
  std::string first_input;
  std::vector<Spool> spools;
  int64_t bytes_done = 0;

  int64_t row_bytes() const { return element_count({shape.begin() + 1, shape.end()}) * type.bytes; }
};

std::string type_and_shape(ElementType type, const Shape& shape) {
  return (type.swapped ? "big-endian " : "") + numpy_name_of(type) + to_string(shape);
}

bool have_alike_rows(const ArrayHeader& header, ElementType type, const Shape& shape) {
  return type_and_shape(header.type, {header.shape.begin() + 1, header.shape.end()}) ==
         type_and_shape(type, {shape.begin() + 1, shape.end()});
}

std::vector<std::string> dataset_of_each(const std::vector<ArrayHeader>& headers,
                                         std::vector<std::string> names) {
  const size_t inputs = headers.size();
  if (names.empty() && inputs == 1) return {"inputs"};
  if (names.empty() && inputs == 2 && !have_alike_rows(headers[0], headers[1].type, headers[1].shape)) {
    if (headers[0].shape.size() < headers[1].shape.size()) return {"labels", "inputs"};
    return {"inputs", "labels"};
  }
  if (names.size() == 1) names.resize(inputs, names.front());
  if (names.size() != inputs) {
    fail(Category::config,
         "it is unclear which dataset each of the {} inputs goes to\n"
         "Give --dataset once to join them all, or once for each, as in --dataset inputs,labels.",
         inputs);
  }
  for (std::string& name : names) name = std::filesystem::path(name).relative_path().lexically_normal();
  return names;
}

bool names_token_ids(const std::string& dataset) {
  return dataset == "tokens" || dataset.ends_with("/tokens");
}

/// Turns arrays into datasets that share their first axis, and their split.
class ArrayDatasets {
 public:
  explicit ArrayDatasets(const PrepareJob& job) : job_(job) {}

  void declare(const std::string& name, const ArrayHeader& header, const std::string& input) {
    const auto [place, is_new] = arrays_.try_emplace(name, header.type, header.shape, input, job_.spools());
    JoinedArray& array = place->second;
    if (is_new) return;
    if (!have_alike_rows(header, array.type, array.shape)) {
      fail(Category::data, "{} is {}, which cannot be joined to the {} of {}", input,
           type_and_shape(header.type, header.shape), type_and_shape(array.type, array.shape),
           array.first_input);
    }
    if (__builtin_add_overflow(array.shape.front(), header.shape.front(), &array.shape.front())) {
      fail(Category::data, "{} has the shape {}, which is impossible", input, to_string(header.shape));
    }
  }

  void check_row_counts() {
    const JoinedArray& first = arrays_.begin()->second;
    for (const auto& [name, array] : arrays_) {
      is_stream_ = is_stream_ && array.shape.size() == 1;
      if (array.shape.front() == first.shape.front()) continue;
      fail(Category::data, "/{} would have {} rows, from {}, but /{} would have {}, from {}",
           arrays_.begin()->first, first.shape.front(), first.first_input, name, array.shape.front(),
           array.first_input);
    }
    stream_cut_ = is_stream_ ? job_.train_share_of(first.shape.front()) : 0;
  }

  void append(const std::string& name, std::string_view bytes) {
    JoinedArray& array = arrays_.at(name);
    const int64_t row_bytes = array.row_bytes();
    while (!bytes.empty()) {
      const int64_t row = array.bytes_done / row_bytes;
      const size_t output = !is_stream_         ? job_.output_of(row)
                            : row < stream_cut_ ? PrepareJob::kTrain
                                                : PrepareJob::kEval;
      // Up to the next row that may go elsewhere.
      const int64_t rows = is_stream_ && row < stream_cut_
                               ? std::min(stream_cut_ - row, std::ssize(bytes) / row_bytes + 1)
                               : 1;
      const bool is_last_run = array.spools.size() == 1 || (is_stream_ && output == PrepareJob::kEval);
      const std::string_view run =
          bytes.substr(0, is_last_run ? bytes.size() : rows * row_bytes - array.bytes_done % row_bytes);
      array.spools[output].append(run);
      array.bytes_done += std::ssize(run);
      bytes.remove_prefix(run.size());
    }
  }

  PreparedOutput write(size_t output, PreparedFile& file, const std::function<void()>& after_tokens) const {
    PreparedOutput written;
    for (const auto& [name, array] : arrays_) {
      Shape shape = array.shape;
      written.count = shape.front() = array.spools[output].size() / array.row_bytes();
      file.add_array(name, array.type, shape, array.spools[output].from(0));
      if (names_token_ids(name)) after_tokens();
      written.summary += fmt::format("{}/{} {}{}", written.summary.empty() ? "" : ", ", name,
                                     numpy_name_of(array.type), to_string(shape));
    }
    return written;
  }

 private:
  const PrepareJob& job_;
  std::map<std::string, JoinedArray> arrays_;
  bool is_stream_ = true;  // as tokens are, and so cut in two rather than dealt out
  int64_t stream_cut_ = 0;
};

}  // namespace

Prepared prepare_arrays(ArrayFormat format, const InputPaths& inputs, const std::filesystem::path& output,
                        const PrepareOptions& options) {
  PrepareInputs sources(inputs, options, std::nullopt);
  const PrepareJob job(sources.paths(), output, options);
  const auto parse = format == ArrayFormat::idx ? parse_idx_header : parse_npy_header;
  std::vector<ArrayHeader> headers;
  headers.reserve(sources.size());
  for (size_t index = 0; index < sources.size(); ++index)
    headers.push_back(parse(sources.start_of(index), sources.paths()[index].native()));
  const std::vector<std::string> names = dataset_of_each(headers, options.datasets);
  ArrayDatasets datasets(job);
  for (size_t index = 0; index < sources.size(); ++index)
    datasets.declare(names[index], headers[index], sources.paths()[index]);
  datasets.check_row_counts();

  if (!options.tokenizer.empty() && std::ranges::none_of(names, names_token_ids)) {
    fail(Category::config,
         "a tokenizer describes token ids, but no input goes to /tokens\nAdd --dataset tokens.");
  }
  const auto tokenizer = options.tokenizer.empty() ? nullptr : Tokenizer::open(options.tokenizer);
  for (size_t index = 0; index < sources.size(); ++index) {
    InputStream input = sources.open(index);
    const ElementType type = headers[index].type;
    Spool scratch(output);
    int64_t element = 0;
    read_array_elements(input, headers[index], scratch, [&](std::string_view bytes) {
      if (tokenizer && names_token_ids(names[index]))
        check_token_ids(bytes, type, tokenizer->vocabulary(), input.name(), element);
      element += std::ssize(bytes) / type.bytes;
      datasets.append(names[index], bytes);
    });
  }
  return job.write("rows", [&](size_t part, PreparedFile& file) {
    return datasets.write(part, file, [&] {
      if (tokenizer) file.set_tokenizer(options.tokenizer, *tokenizer);
    });
  });
}

}  // namespace lockstep
