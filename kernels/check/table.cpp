#include <cmath>
#include <numbers>

#include <lockstep/core/base/random.h>
#include <lockstep/kernels/check/table.h>

namespace lockstep::cases {

Random::Random(std::string_view name) {
  for (const char letter : name) key_ = key_ * 131 + static_cast<unsigned char>(letter);
}

double Random::uniform() {
  return (philox(key_, {{draws_++}}).word[0] + 0.5) * 0x1p-32;
}

double Random::normal() {
  const double radius = std::sqrt(-2 * std::log(uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

Input normal(DType dtype, Shape shape, double mean, double deviation) {
  return {{dtype, std::move(shape)},
          [=](int64_t, Random& random) { return mean + deviation * random.normal(); }};
}

Input cycling(DType dtype, Shape shape, Values values) {
  return {{dtype, std::move(shape)},
          [values = std::move(values)](int64_t index, Random&) { return values[index % values.size()]; }};
}

Input constant(DType dtype, const Values& values) {
  Input input = cycling(dtype, {std::ssize(values)}, values);
  input.varies = false;
  return input;
}

Input tokens(Shape shape, int lowest, int highest) {
  return {
      {DType::i32, std::move(shape)},
      [=](int64_t, Random& random) { return lowest + std::floor(random.uniform() * (highest - lowest + 1)); },
      /*varies=*/false};
}

Input document_positions(int64_t length, const std::vector<int>& documents) {
  Values positions;
  for (const int document : documents) {
    for (int position = 0; position < document; ++position) positions.push_back(position);
  }
  Input input = constant(DType::i32, positions);
  input.spec.shape = {exact_div<int64_t>(std::ssize(positions), length), length};
  return input;
}

Input dropout_counters(int first_sample) {
  return constant(DType::i32, {-123456789, 987654321, 4242, static_cast<double>(first_sample)});
}

OpCase& OpCase::within(Tolerance allowed) {
  tolerance = allowed;
  return *this;
}

OpCase& OpCase::differentiating(std::vector<size_t> results) {
  differentiated = std::move(results);
  return *this;
}

OpCase& Table::add(const std::string& name, Recorder record, std::vector<Input> inputs, Reference reference) {
  const size_t dot = name.find('.');
  std::string rest = dot == std::string::npos ? "" : name.substr(dot + 1) + "_";
  const TensorSpec& first = inputs.at(0).spec;
  for (const int64_t size : first.shape) rest += fmt::format("{}x", size);
  rest.back() = '_';
  rest += name_of(first.dtype);
  return cases.emplace_back(
      OpCase{name.substr(0, dot), rest, std::move(record), std::move(inputs), std::move(reference)});
}

void Table::pick_for_doctor(std::initializer_list<std::string_view> starts) {
  for (const std::string_view start : starts) {
    const std::string_view op = start.substr(0, start.find('.'));
    bool found = false;
    for (OpCase& row : cases) {
      if (row.op == op && (row.op + "." + row.name).starts_with(start)) row.is_for_doctor = found = true;
    }
    if (!found) fail(Category::internal, "no row of the op table starts with {}", start);
  }
}

}  // namespace lockstep::cases
