#pragma once

#include <deque>
#include <functional>
#include <initializer_list>
#include <string>

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/check/array.h>

// The table of op cases, whose rows are in kernels/cases/. The tests put every row through all the checks in
// tests/kernels/harness/checks.h, and `lockstep doctor` runs a few rows on the device that it examines.
namespace lockstep::cases {

/// The same numbers for the same name, on any platform.
class Random {
 public:
  explicit Random(std::string_view name);

  double uniform();  ///< In (0, 1).
  double normal();

 private:
  uint64_t key_ = 0;
  uint32_t draws_ = 0;
};

struct Input {
  TensorSpec spec;
  std::function<double(int64_t index, Random&)> element;
  bool varies = true;  ///< It is differentiated by, and is tried with a NaN in it.
};

Input normal(DType dtype, Shape shape, double mean = 0, double deviation = 1);

/// The values over and over, so that each meets a kernel's vector loop as well as its tail.
Input cycling(DType dtype, Shape shape, Values values);

/// A vector of exactly these values, which does not vary.
Input constant(DType dtype, const Values& values);

/// int32 values from `lowest` to `highest`.
Input tokens(Shape shape, int lowest, int highest);

/// DropoutCounters with no word zero.
Input dropout_counters(int first_sample);

/// Positions for rows of `length` tokens, from the lengths of the documents that fill them.
Input document_positions(int64_t length, const std::vector<int>& documents);

using Tensors = std::vector<Tensor>;
using Recorder = std::function<Tensors(const Tensors& inputs)>;
using Results = std::vector<Values>;
using Reference = std::function<Results(const Arrays& inputs)>;

/// Records one op on all the inputs.
template <class SomeOp>
Recorder just(const SomeOp& op) {
  return [op](const Tensors& inputs) { return record(op, inputs); };
}

struct OpCase {
  OpCase& within(Tolerance allowed);
  OpCase& differentiating(std::vector<size_t> results);
  OpCase& forward_only() { return differentiating({}); }

  std::string op;
  std::string name;
  Recorder record;
  std::vector<Input> inputs;
  Reference reference;  ///< Empty for a size at which only another device can say what is right.
  Tolerance tolerance;
  std::vector<size_t> differentiated{0};  ///< The results that are given a gradient.
  bool is_for_doctor = false;
};

struct Table {
  /// `name` is "op" or "op.variant". The first input's shape and type complete it.
  OpCase& add(const std::string& name, Recorder record, std::vector<Input> inputs, Reference reference);

  /// Has `doctor` run the rows whose full names, as the tests list them, start with these. It must stay
  /// quick, so pick one row for each kernel and fast route, with ordinary values.
  void pick_for_doctor(std::initializer_list<std::string_view> starts);

  std::deque<OpCase> cases;
};

/// The rows for one precision. The build finds each `void add_..._rows(Table& table, DType t)` in
/// kernels/cases/.
Table table_in(DType precision);

}  // namespace lockstep::cases
