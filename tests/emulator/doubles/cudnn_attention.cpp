// Stands in for kernels/cuda/attention/cudnn_attention.cpp. It knows nothing of how Lockstep packs its
// tensors: it follows the sizes, strides and addresses that cuDNN would be given, and refuses what cuDNN
// refuses. It rounds where cuDNN does: the weights and their gradients, which tensor cores take in the
// operands' type, and each query head's part of dk and dv, which a second kernel adds up.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include <lockstep/kernels/cuda/attention/cudnn_attention.h>
#include <lockstep/kernels/cuda/context.h>

#include "emulator/emulator.h"

namespace lockstep::cuda {
namespace {

using Row = std::vector<double>;

double dot(const Row& left, const Row& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

void add_scaled(Row& sum, double factor, const Row& values) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * values[i];
}

/// One head of one sample of an operand.
struct Matrix {
  Matrix(void* tensor, const SdpaView& view, DType dtype, int64_t sample, int64_t head)
      : start(static_cast<std::byte*>(tensor) +
              (sample * view.strides[0] + head * view.strides[1]) * size_of(dtype)),
        view(view),
        dtype(dtype) {}

  std::vector<Row> read() const {
    std::vector<Row> rows;
    std::vector<float> row(view.dims[3]);
    for (int64_t token = 0; token < view.dims[2]; ++token) {
      convert(start + token * view.strides[2] * size_of(dtype), dtype, row.data(), DType::f32, row.size());
      rows.emplace_back(row.begin(), row.end());
    }
    return rows;
  }

  void write(int64_t token, const Row& values) const {
    const std::vector<float> row(values.begin(), values.end());
    convert(row.data(), DType::f32, start + token * view.strides[2] * size_of(dtype), dtype, row.size());
  }

  /// Nothing may be assumed of the results for padding.
  void spoil_from(int64_t first) const {
    for (int64_t token = first; token < view.dims[2]; ++token) write(token, Row(view.dims[3], NAN));
  }

  std::byte* start;
  SdpaView view;
  DType dtype;
};

/// The work of one call on the query heads that share a key and value head.
class Group {
 public:
  Group(const Sdpa& sdpa, const SdpaAddresses& at, int64_t sample, int64_t kv_head)
      : sdpa_(sdpa),
        at_(at),
        sample_(sample),
        kv_head_(kv_head),
        size_(sdpa.q.dims[1] / sdpa.kv.dims[1]),
        length_(sdpa.padded ? at.lengths[sample] : sdpa.q.dims[2]),
        zeros_(sdpa.q.dims[3]),
        k_(matrix(at.k, sdpa.kv, kv_head).read()),
        v_(matrix(at.v, sdpa.kv, kv_head).read()) {}

  void forward() const {
    for (int64_t head = kv_head_ * size_; head < (kv_head_ + 1) * size_; ++head) {
      const auto q = matrix(at_.q, sdpa_.q, head).read();
      for (int64_t i = 0; i < length_; ++i) {
        Row scores(rightmost(i) + 1, -HUGE_VAL);
        for (int64_t j = leftmost(i); j <= rightmost(i); ++j) scores[j] = sdpa_.scale * dot(q[i], k_[j]);
        const double largest = std::ranges::max(scores);
        double total = 0;
        for (const double score : scores) total += std::exp(score - largest);
        const double lse = largest + std::log(total);

        Row out = zeros_;
        for (int64_t j = leftmost(i); j <= rightmost(i); ++j)
          add_scaled(out, rounded(std::exp(scores[j] - largest) * dropout(head, i, j)) / total, v_[j]);
        matrix(at_.out, sdpa_.out, head).write(i, out);
        stats(head).write(i, {lse});
      }
      matrix(at_.out, sdpa_.out, head).spoil_from(length_);
      stats(head).spoil_from(length_);
    }
  }

  void backward() const {
    std::vector<Row> dk(length_, zeros_), dv(length_, zeros_);
    for (int64_t head = kv_head_ * size_; head < (kv_head_ + 1) * size_; ++head) {
      const auto q = matrix(at_.q, sdpa_.q, head).read();
      const auto out = matrix(at_.out, sdpa_.out, head).read();
      const auto dout = matrix(at_.dout, sdpa_.out, head).read();
      const auto lse = stats(head).read();
      std::vector<Row> head_dk(length_, zeros_), head_dv(length_, zeros_);
      for (int64_t i = 0; i < length_; ++i) {
        const double delta = dot(dout[i], out[i]);
        Row dq = zeros_;
        for (int64_t j = leftmost(i); j <= rightmost(i); ++j) {
          const double weight = std::exp(sdpa_.scale * dot(q[i], k_[j]) - lse[i][0]);
          const double factor = dropout(head, i, j);
          const double dproduct = rounded(sdpa_.scale * weight * (factor * dot(dout[i], v_[j]) - delta));
          add_scaled(dq, dproduct, k_[j]);
          add_scaled(head_dk[j], dproduct, q[i]);
          add_scaled(head_dv[j], rounded(weight * factor), dout[i]);
        }
        matrix(at_.dq, sdpa_.q, head).write(i, dq);
      }
      matrix(at_.dq, sdpa_.q, head).spoil_from(length_);
      for (int64_t j = 0; j < length_; ++j) {
        for (size_t i = 0; i < zeros_.size(); ++i) {
          dk[j][i] += rounded(head_dk[j][i]);
          dv[j][i] += rounded(head_dv[j][i]);
        }
      }
    }
    for (int64_t j = 0; j < length_; ++j) {
      matrix(at_.dk, sdpa_.kv, kv_head_).write(j, dk[j]);
      matrix(at_.dv, sdpa_.kv, kv_head_).write(j, dv[j]);
    }
    matrix(at_.dk, sdpa_.kv, kv_head_).spoil_from(length_);
    matrix(at_.dv, sdpa_.kv, kv_head_).spoil_from(length_);
  }

 private:
  Matrix matrix(void* tensor, const SdpaView& view, int64_t head) const {
    return {tensor, view, sdpa_.dtype, sample_, head};
  }

  double rounded(double value) const {
    auto single = static_cast<float>(value);
    uint16_t bits = 0;
    convert(&single, DType::f32, &bits, sdpa_.dtype, 1);
    convert(&bits, sdpa_.dtype, &single, DType::f32, 1);
    return single;
  }

  Matrix stats(int64_t head) const { return {at_.stats, sdpa_.stats, DType::f32, sample_, head}; }

  /// A left bound of L keeps L keys, the query's own among them.
  int64_t leftmost(int64_t query) const {
    return sdpa_.window > 0 ? std::max<int64_t>(query - sdpa_.window + 1, 0) : 0;
  }

  int64_t rightmost(int64_t query) const { return sdpa_.causal ? query : length_ - 1; }

  /// Like cuDNN's, this mask depends on the seed, the offset and the position within the call.
  double dropout(int64_t head, int64_t query, int64_t key) const {
    if (sdpa_.dropout == 0) return 1;
    const Words4 bits = philox(at_.seed->seed + at_.seed->offset,
                               {{static_cast<uint32_t>(sample_), static_cast<uint32_t>(head),
                                 static_cast<uint32_t>(query), static_cast<uint32_t>(key)}});
    return std::ldexp(bits.word[0], -32) < sdpa_.dropout ? 0 : 1 / (1.0 - sdpa_.dropout);
  }

  const Sdpa& sdpa_;
  const SdpaAddresses& at_;
  int64_t sample_, kv_head_, size_, length_;
  Row zeros_;
  std::vector<Row> k_, v_;
};

/// NVIDIA's figure for the deterministic backward pass on sm_90, and the frontend's float for each query.
/// sm_100 keeps a row of dq for each query in place of the matrices.
size_t workspace_needed(const Sdpa& sdpa, int compute_capability) {
  if (sdpa.direction == Direction::forward) return 0;
  const auto [samples, heads, length, head_dim] = sdpa.q.dims;
  if (compute_capability / 10 == 10) return samples * heads * length * (head_dim + 1) * 4;
  return samples * heads * (round_up(length, 64) * round_up(length, 64) * 2 + length * 4);
}

void check_address(const char* name, const void* start, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(start) % 16 != 0) fail(Category::device, "cuDNN: {} is misaligned", name);
  if (!emulator::is_device_memory(start, bytes)) fail(Category::device, "cuDNN: {} is out of bounds", name);
}

void check_addresses(const Sdpa& sdpa, const SdpaAddresses& at) {
  const auto check_operand = [](const char* name, const void* start, const SdpaView& view, DType dtype) {
    int64_t last = 0;
    for (size_t axis = 0; axis < 4; ++axis) last += (view.dims[axis] - 1) * view.strides[axis];
    check_address(name, start, (last + 1) * size_of(dtype));
  };
  check_operand("q", at.q, sdpa.q, sdpa.dtype);
  check_operand("k", at.k, sdpa.kv, sdpa.dtype);
  check_operand("v", at.v, sdpa.kv, sdpa.dtype);
  check_operand("out", at.out, sdpa.out, sdpa.dtype);
  check_operand("stats", at.stats, sdpa.stats, DType::f32);
  check_address("the workspace", at.workspace, sdpa.workspace_bytes);
  if (sdpa.dropout > 0) check_address("the seed", at.seed, sizeof(SdpaSeed));
  if (sdpa.padded) check_address("the lengths", at.lengths, sdpa.q.dims[0] * sizeof(int32_t));
  if (sdpa.direction == Direction::forward) return;
  check_operand("dout", at.dout, sdpa.out, sdpa.dtype);
  check_operand("dq", at.dq, sdpa.q, sdpa.dtype);
  check_operand("dk", at.dk, sdpa.kv, sdpa.dtype);
  check_operand("dv", at.dv, sdpa.kv, sdpa.dtype);
}

void plant_attention_faults(const Sdpa& sdpa, const SdpaAddresses& at) {
  static uint16_t calls = 0;
  const emulator::Faults faults = emulator::planted_faults();
  if (sdpa.direction == Direction::forward) return;
  if (faults.wrong_attention) std::memset(at.dv, 0, sdpa.kv.dims[3] * size_of(sdpa.dtype));
  if (faults.unsteady_attention) *static_cast<uint16_t*>(at.dv) ^= ++calls % 2;
}

void compute(const Sdpa& sdpa, const SdpaAddresses& at, size_t workspace_bytes) {
  std::memset(at.workspace, 0xFF, workspace_bytes);
  for (int64_t sample = 0; sample < sdpa.q.dims[0]; ++sample) {
    for (int64_t kv_head = 0; kv_head < sdpa.kv.dims[1]; ++kv_head) {
      const Group group(sdpa, at, sample, kv_head);
      sdpa.direction == Direction::forward ? group.forward() : group.backward();
    }
  }
  plant_attention_faults(sdpa, at);
}

}  // namespace

std::optional<std::string> broken_sdpa_rule(const Sdpa& sdpa, int compute_capability) {
  const auto [samples, heads, length, head_dim] = sdpa.q.dims;
  const int generation = compute_capability / 10;
  if (generation < 8) return "it needs sm_80";
  if (sdpa.dtype != DType::bf16 && sdpa.dtype != DType::f16) return "it takes only bf16 and fp16";
  if (sdpa.direction == Direction::backward && sdpa.q.dims[0] * sdpa.q.dims[1] * sdpa.q.dims[2] % 4 != 0)
    return "the workspace would be misaligned";
  if (head_dim % 8 != 0 || head_dim > 256) return "the head size must be a multiple of 8 up to 256";
  if (heads % sdpa.kv.dims[1] != 0) return "the key and value heads must divide the query heads";
  if (sdpa.window < 0) return "the left bound must be positive";
  if (sdpa.dropout >= 1) return "dropout must be below 1";
  for (const SdpaView& view : {sdpa.q, sdpa.kv, sdpa.out, sdpa.stats}) {
    if (view.strides[3] != 1) return "the last stride must be 1";
  }
  if (sdpa.direction == Direction::forward) return std::nullopt;
  if (length == 1) return "the backward pass needs more than one token";
  if (head_dim > 128 && generation != 9) return "the backward pass takes heads above 128 only on sm_90";
  if (sdpa.dropout > 0 && generation == 10) return "sm_100 has no deterministic backward pass with dropout";
  return std::nullopt;
}

SdpaPlanner open_cudnn(cudaStream_t stream, int compute_capability) {
  return [=](const Sdpa& sdpa) -> SdpaPlan {
    if (const auto rule = broken_sdpa_rule(sdpa, compute_capability)) return {.refusal = *rule};
    const size_t needed = workspace_needed(sdpa, compute_capability);
    if (needed > sdpa.workspace_bytes) return {.refusal = "no plan fits the workspace"};
    return {.run = [=](const SdpaAddresses& at) {
      check_addresses(sdpa, at);
      check(emulator::enqueue(stream, [=] { compute(sdpa, at, needed); }), "cuDNN's attention");
    }};
  };
}

}  // namespace lockstep::cuda
