#include <lockstep/kernels/cases/references.h>
#include <lockstep/kernels/ops/update/exact.h>

namespace lockstep::cases {
namespace {

template <class SomeOp>
Tensors revising_the_last(const Tensors& in) {
  return record_into({in.back()}, Write::accumulate, SomeOp(), {in[0]});
}

Results added_in_fp32(const Arrays& in) {
  Values sums = in[1].values;
  for (size_t i = 0; i < in[0].values.size(); ++i) {
    double& sum = sums[i % sums.size()];
    sum = static_cast<float>(sum) + static_cast<float>(in[0].values[i]);
  }
  return {sums};
}

Results weighted_words(const Arrays& in) {
  const Bytes bytes = encode(in[0].values, in[0].spec.dtype);
  auto sum = static_cast<uint32_t>(in[1].values[0]);
  for (uint32_t i = 0; i < bytes.size(); i += 2)
    sum += (std::to_integer<uint32_t>(bytes[i]) + 256 * std::to_integer<uint32_t>(bytes[i + 1])) * (i + 1);
  return {{static_cast<double>(static_cast<int32_t>(sum))}};
}

}  // namespace

void add_exact_rows(Table& table, DType t) {
  if (t != DType::f32) return;
  for (const auto& [parts, size] : {std::pair(1, 1), {3, 37}, {9, 1280}}) {
    table
        .add("add_in_order", revising_the_last<AddInOrder>, {normal(t, {parts, size}), normal(t, {size})},
             added_in_fp32)
        .within(kExact)
        .forward_only();
  }
  for (const int64_t size : {1, 1031, 40000}) {
    Input words = normal(DType::bf16, {size});
    words.varies = false;
    table.add("checksum", revising_the_last<Checksum>, {words, constant(DType::i32, {5})}, weighted_words)
        .within(kExact)
        .forward_only();
  }
  // Each block's sum is exact in any order. The larger size carries into the bins' second words.
  for (const int64_t blocks : {1, 1300}) {
    const Recorder in_two_shares = [](const Tensors& in) {
      for (const int64_t share : {0, 1}) {
        const Tensor bins = in[1].part(share * 2 * BinSquares::kBins, {BinSquares::kBins, 2});
        record_into({bins}, Write::accumulate, BinSquares(), {in[0]});
      }
      return record(SumBins(), {in[1].part(0, {2, BinSquares::kBins, 2})});
    };
    table
        .add("bin_squares", in_two_shares,
             {cycling(t, {blocks * BinSquares::kBlock}, {1, -3, 0.5, 7, 0}),
              constant(DType::i32, Values(size_t{4} * BinSquares::kBins))},
             [](const Arrays& in) { return Results{{2 * reference::sum_squares(in)[0][0]}}; })
        .within(kNoCancellation)
        .forward_only();
  }
  table.pick_for_doctor({"add_in_order.9", "checksum.1031", "bin_squares.128"});
}

}  // namespace lockstep::cases
