#include <algorithm>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/data/datasets/dataset.h>

namespace lockstep {

TensorSpec DataNeeds::target_spec(int64_t length) const {
  if (targets == Targets::values) return {DType::f32, {outputs}};
  if (targets == Targets::label) return {DType::i32, {}};
  return {DType::i32, {targets == Targets::tokens ? length : 0}};
}

void Dataset::measure(int64_t sample, RowEnd end, std::span<int32_t> lengths) const {
  const SampleFormat shapes = format();
  const int64_t width = shapes.inputs.columns();
  std::vector<int32_t> inputs(shapes.input_words());
  std::vector<int32_t> targets(shapes.target_words());
  read(sample, inputs, targets);
  for (int64_t text = 0; text < shapes.texts(); ++text) {
    int64_t padding = std::ranges::count(std::span(inputs).subspan(text * width, width), kNoToken);
    if (!shapes.is_text() && end == RowEnd::last_target) {
      // Whoever wrote the file padded it with some token, which is known by repeating without a target.
      while (padding < width && targets.rbegin()[padding] < 0 && inputs.rbegin()[padding] == inputs.back())
        ++padding;
      if (padding == 1) padding = 0;
    }
    lengths[text] = narrow<int32_t>(std::max<int64_t>(width - padding, 1));
  }
}

}  // namespace lockstep
