#include <algorithm>
#include <cmath>

#include <lockstep/kernels/cases/references.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>
#include <lockstep/kernels/ops/reduction/text_pooling.h>

namespace lockstep::cases {
namespace {

Input table_of(int64_t columns, const Values& values) {
  Input table = constant(DType::i32, values);
  table.spec.shape = {std::ssize(values) / columns, columns};
  return table;
}

// The rows are put in their places in a padded batch of zeros, and the whole batch is dropped.
Reference dropout_as_padded(const PackedDropout& op) {
  return [=](const Arrays& inputs) -> Results {
    const Values& places = inputs[2].values;
    const auto size = static_cast<int64_t>(std::ranges::max(places)) + 1;
    const auto at = [&](int64_t element) {
      const int64_t row = std::min(op.first_row + element / op.width, std::ssize(places) / 2 - 1);
      return (static_cast<int64_t>(places[2 * row]) * size + static_cast<int64_t>(places[2 * row + 1])) *
                 op.width +
             element % op.width;
    };
    const Array ones{{DType::f32, {size, size, op.width}}, Values(size * size * op.width, 1)};
    const Values factors = reference::dropout(op.site)({ones, inputs[1]})[0];
    Values y = inputs[0].values;
    for (int64_t i = 0; i < std::ssize(y); ++i) y[i] = factors[at(i)] == 0 ? 0 : y[i] * factors[at(i)];
    return {y};
  };
}

void add_packed_dropout_cases(Table& table, DType t) {
  const Input places = table_of(2, {2, 0, 2, 1, 2, 2, 0, 0, 3, 0, 3, 1});
  const auto row = [&](const std::string& name, const Shape& shape, int64_t first_row = 0) {
    const PackedDropout op({0.3F, 9}, shape.back(), first_row);
    table
        .add("dropout." + name, just(op), {normal(t, shape), dropout_counters(4), places},
             dropout_as_padded(op))
        .within(kNoCancellation);
  };
  // Rows of whole groups, of half groups, that start inside a group, and that take several draws.
  for (const int64_t width : {1, 16, 12, 13, 251, 264}) row("packed", {1, 6, width});
  row("packed_share", {3, 16}, 4);
}

Reference pooled_texts(TextPoolingKind kind) {
  return [=](const Arrays& inputs) -> Results {
    const int64_t width = inputs[0].spec.columns();
    Values y;
    for (size_t line = 0; line < inputs[1].values.size(); line += PackedRow::kWords) {
      const auto first = static_cast<int64_t>(inputs[1].values[line]);
      const double length = inputs[1].values[line + 1];
      for (int64_t column = 0; column < width; ++column) {
        double result = 0;
        for (int token = 0; token < length; ++token) {
          const double value = inputs[0].values[(first + token) * width + column];
          if (kind == TextPoolingKind::mean) {
            result += value / length;
          } else if (token == 0 || (kind == TextPoolingKind::max && (value > result || std::isnan(value)))) {
            result = value;
          }
        }
        y.push_back(result);
      }
    }
    return {y};
  };
}

void add_text_pooling_cases(Table& table, DType t) {
  using enum TextPoolingKind;
  // Steps of 1/8 with no two alike in a column, so that a finite difference never changes the largest.
  const auto distinct = [&](Shape shape) -> Input {
    return {{t, std::move(shape)},
            [](int64_t index, Random&) { return static_cast<double>(index * 7 % 31) / 8 - 2; }};
  };
  for (const auto& [name, kind] : {std::pair{"first", first}, {"mean", mean}, {"max", max}}) {
    const auto row = [&, name = name, kind = kind](const char* variant, const Shape& shape,
                                                   const Values& lines) {
      table.add(fmt::format("pool_texts.{}_{}", name, variant), just(PoolTexts(kind)),
                {distinct(shape), table_of(PackedRow::kWords, lines)}, pooled_texts(kind));
    };
    row("packed", {1, 12, 19}, {0, 5, 3, 5, 1, 0, 6, 4, 1, 10, 0, 0});
    row("padded", {2, 6, 16}, {0, 6, 0, 6, 2, 1});
  }
}

}  // namespace

void add_packed_rows(Table& table, DType t) {
  add_packed_dropout_cases(table, t);
  add_text_pooling_cases(table, t);
  table.pick_for_doctor({"dropout.packed_1x6x264", "pool_texts.mean_packed"});
}

}  // namespace lockstep::cases
