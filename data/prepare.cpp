#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include <lockstep/data/prepare.h>
#include <lockstep/data/token_writer.h>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kPieceBytes = int64_t{1} << 20;

std::vector<int64_t> sizes_of(const std::vector<fs::path>& inputs) {
  if (inputs.empty()) fail(Category::config, "there is no input to prepare");
  std::vector<int64_t> sizes;
  for (const fs::path& input : inputs) {
    sizes.push_back(InputFile(input).size());
    if (sizes.back() == 0) fail(Category::data, "{} is empty, where text was expected", input.string());
  }
  return sizes;
}

void check_output(const fs::path& output, const std::vector<fs::path>& inputs) {
  if (!output.has_filename() || (fs::exists(output) && !fs::is_regular_file(output))) {
    fail(Category::config, "the output \"{}\" is not a regular file's name", output.string());
  }
  if (!fs::exists(output)) return;
  for (const fs::path& input : inputs) {
    if (fs::equivalent(input, output)) {
      fail(Category::config, "the output {} would replace the input {}", output.string(), input.string());
    }
  }
}

PreparedTokens split(int64_t tokens, double eval_fraction) {
  if (std::isnan(eval_fraction) || eval_fraction <= 0 || eval_fraction >= 1) {
    fail(Category::config, "the fraction to hold out is {}, where one between 0 and 1 was expected",
         eval_fraction);
  }
  // In binary, 0.07 * 100 comes out a little over 7. That must not hold out an eighth token.
  constexpr double kJustUnderOne = 1 - 2 * std::numeric_limits<double>::epsilon();
  const auto eval =
      static_cast<int64_t>(std::ceil(eval_fraction * static_cast<double>(tokens) * kJustUnderOne));
  if (eval >= tokens) {
    fail(Category::data, "holding out {} of {} tokens leaves none to train on", eval_fraction, tokens);
  }
  return {.train = tokens - eval, .eval = eval};
}

}  // namespace

PreparedTokens prepare_text(const std::vector<fs::path>& inputs, const fs::path& output,
                            const PrepareOptions& options) {
  const std::vector<int64_t> sizes = sizes_of(inputs);
  PreparedTokens counts{.train = std::accumulate(sizes.begin(), sizes.end(), int64_t{0})};
  check_output(output, inputs);
  if (!options.eval_output.empty()) {
    check_output(options.eval_output, inputs);
    if (fs::weakly_canonical(fs::absolute(output)) ==
        fs::weakly_canonical(fs::absolute(options.eval_output))) {
      fail(Category::config, "the training and held-out tokens cannot both go to {}", output.string());
    }
    counts = split(counts.train, options.eval_fraction);
  }

  const auto lock = lock_hdf5();
  TokenWriter train(output, counts.train);
  std::optional<TokenWriter> eval;
  if (counts.eval > 0) eval.emplace(options.eval_output, counts.eval);

  std::vector<std::byte> buffer(kPieceBytes);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const InputFile input(inputs[index]);
    for (int64_t offset = 0; offset < sizes[index];) {
      TokenWriter& writer = train.tokens_left() > 0 ? train : *eval;
      const int64_t count = std::min({kPieceBytes, sizes[index] - offset, writer.tokens_left()});
      const std::span piece = std::span(buffer).first(count);
      input.read(offset, piece);
      writer.append(piece);
      offset += count;
    }
  }

  train.finish();
  if (eval) {
    eval->finish();
    eval->publish();
  }
  train.publish();
  return counts;
}

}  // namespace lockstep
