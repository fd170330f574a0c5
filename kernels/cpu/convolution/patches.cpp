#include <cstring>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/convolution/patches.cpp"
#include <lockstep/kernels/cpu/convolution/patches.h>
#include <lockstep/kernels/cpu/matmul/gemm.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// Calls `move(place by taps, place by channels)` for each weight. Parameters hold a filter channel by
/// channel, and patches go tap by tap.
template <class Move>
void for_each_weight(int threads, const ConvShape& shape, const Move& move) {
  const int64_t taps = shape.taps();
  const int64_t channels = shape.in_channels;
  in_parallel(threads, shape.out_channels, taps * channels, [&](Share filters) {
    for (int64_t first = filters.begin * taps * channels; first < filters.end * taps * channels;
         first += taps * channels) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t channel = 0; channel < channels; ++channel)
          move(first + tap * channels + channel, first + channel * taps + tap);
      }
    }
  });
}

template <class Word>
void order_by_taps(int threads, const ConvShape& shape, const void* from, void* to) {
  for_each_weight(threads, shape, [=](int64_t by_taps, int64_t by_channels) {
    static_cast<Word*>(to)[by_taps] = static_cast<const Word*>(from)[by_channels];
  });
}

class PatchConvolution {
 public:
  PatchConvolution(const PatchTiling& tiling, Multiplier multiplier, int threads, const KernelArgs& args)
      : tiling_(tiling),
        shape_(tiling.shape),
        dtype_(tiling.problem.dtype),
        multiplier_(multiplier),
        threads_(threads),
        args_(args),
        scratch_(args.workspace),
        for_products_(scratch_.take<float>(tiling.product_floats(threads))),
        patches_(scratch_.take<float>(tiling.patch_floats())),
        by_taps_(scratch_.take<float>(tiling.weight_floats())),
        sums_(scratch_.take<float>(tiling.sum_floats())) {}

  void forward() const {
    const Matrix weight = weight_by_taps().transposed();
    const Input bias(tiling_.problem.has_bias ? args_.inputs[2] : nullptr, dtype_);
    for_parts([&](Share lines) {
      const Output y = Output(args_.outputs[0], dtype_) + first_pixel(lines) * shape_.out_channels;
      multiply(patches_of(args_.inputs[0], lines), weight, y, false, bias);
    });
  }

  void input_gradient() const {
    const Matrix weight = weight_by_taps();
    const Output dx(args_.outputs[0], dtype_);
    if (tiling_.is_pointwise) return multiply(dy_of({0, tiling_.lines, 0}), weight, dx, false);
    float* sums = dtype_ == DType::f32 ? args_.out<float>(0) : sums_;
    in_parallel(threads_, shape_.x_elements(), 1,
                [&](Share share) { clear(sums + share.begin, share.size()); });
    for_parts([&](Share lines) {
      multiply(dy_of(lines), weight, patches_, false);
      add_patches(lines, sums);
    });
    if (dtype_ == DType::f32) return;
    in_parallel(threads_, shape_.x_elements(), 1,
                [&](Share share) { copy(sums + share.begin, dx + share.begin, share.size()); });
  }

  void weight_gradient(bool accumulates) const {
    auto* result = args_.out<float>(0);
    const bool is_in_order = shape_.taps() == 1;
    for_parts([&](Share lines) {
      multiply(dy_of(lines).transposed(), patches_of(args_.inputs[1], lines), is_in_order ? result : by_taps_,
               lines.begin > 0 || (is_in_order && accumulates));
    });
    if (is_in_order) return;
    for_each_weight(threads_, shape_, [=, sums = by_taps_](int64_t by_taps, int64_t by_channels) {
      result[by_channels] = accumulates ? result[by_channels] + sums[by_taps] : sums[by_taps];
    });
  }

 private:
  template <class Body>
  void for_parts(const Body& body) const {
    for (int64_t part = 0; part < tiling_.parts; ++part)
      body(Share{tiling_.lines * part / tiling_.parts, tiling_.lines * (part + 1) / tiling_.parts, 0});
  }

  int64_t first_pixel(Share lines) const { return lines.begin * shape_.width.output; }
  int64_t pixels_in(Share lines) const { return lines.size() * shape_.width.output; }

  void multiply(const Matrix& a, const Matrix& b, Output c, bool accumulates, Input bias = nullptr) const {
    Gemm{multiplier_, a, b, c, bias, accumulates}.run(threads_, for_products_);
  }

  Matrix dy_of(Share lines) const {
    return {Input(args_.inputs[0], dtype_) + first_pixel(lines) * shape_.out_channels, pixels_in(lines),
            shape_.out_channels, shape_.out_channels};
  }

  Matrix weight_by_taps() const {
    const void* weight = args_.inputs[1];
    if (shape_.taps() > 1) {
      (dtype_ == DType::f32 ? order_by_taps<float> : order_by_taps<uint16_t>)(threads_, shape_, weight,
                                                                              by_taps_);
      weight = by_taps_;
    }
    return {{weight, dtype_}, shape_.out_channels, tiling_.patch, tiling_.patch};
  }

  Matrix patches_of(const void* x, Share lines) const {
    if (tiling_.is_pointwise) return {{x, dtype_}, shape_.y_pixels(), tiling_.patch, tiling_.patch};
    const int64_t line_elements = shape_.width.output * tiling_.patch;
    in_parallel(threads_, lines.size(), line_elements, [&](Share share) {
      for (int64_t line = share.begin; line < share.end; ++line)
        lay_out_line({x, dtype_}, lines.begin + line, Output(patches_, dtype_) + line * line_elements);
    });
    return {{patches_, dtype_}, pixels_in(lines), tiling_.patch, tiling_.patch};
  }

  void lay_out_line(Input x, int64_t line, Output patches) const {
    const auto& [batch, channels, filters, groups, height, width] = shape_;
    const size_t pixel_bytes = size_of(dtype_) * channels;
    auto* to = static_cast<std::byte*>(patches.data());
    for (int column = 0; column < width.output; ++column) {
      const bool is_one_run = width.dilation == 1 && width.source(column, 0) >= 0 &&
                              width.source(column, width.kernel - 1) < width.input;
      const int run = is_one_run ? width.kernel : 1;
      for (int down = 0; down < height.kernel; ++down) {
        const int64_t row = height.source(static_cast<int>(line % height.output), down);
        const int64_t start = (line / height.output * height.input + row) * width.input;
        for (int across = 0; across < width.kernel; across += run, to += run * pixel_bytes) {
          const int source = width.source(column, across);
          if (row < 0 || row >= height.input || source < 0 || source >= width.input) {
            std::memset(to, 0, run * pixel_bytes);
          } else {
            std::memcpy(to, (x + (start + source) * channels).data(), run * pixel_bytes);
          }
        }
      }
    }
  }

  /// Each thread takes lines of dx, so no two add to one pixel.
  void add_patches(Share lines, float* dx) const {
    const ConvAxis& height = shape_.height;
    const auto input_line = [&](int64_t line, int tap) {
      const int row = height.source(static_cast<int>(line % height.output), tap);
      return line / height.output * height.input + std::clamp(row, 0, height.input - 1);
    };
    const int64_t first = input_line(lines.begin, 0);
    const int64_t count = input_line(lines.end - 1, height.kernel - 1) + 1 - first;
    in_parallel(threads_, count, shape_.width.output * tiling_.patch, [&](Share share) {
      for (int64_t target = first + share.begin; target < first + share.end; ++target) {
        for (int down = 0; down < height.kernel; ++down) {
          const int64_t strides = target % height.input - height.source(0, down);
          const int64_t line = target / height.input * height.output + strides / height.stride;
          if (strides < 0 || strides % height.stride != 0 || strides / height.stride >= height.output ||
              line < lines.begin || line >= lines.end)
            continue;
          add_row_of_taps(patches_ + (line - lines.begin) * shape_.width.output * tiling_.patch +
                              tiling_.patch / height.kernel * down,
                          dx + target * shape_.width.input * shape_.in_channels);
        }
      }
    });
  }

  void add_row_of_taps(const float* taps, float* line) const {
    const ConvAxis width = shape_.width;
    const int64_t channels = shape_.in_channels;
    for (int column = 0; column < width.output; ++column, taps += tiling_.patch) {
      for (int across = 0; across < width.kernel; ++across) {
        const int target = width.source(column, across);
        if (target < 0 || target >= width.input) continue;
        const Input from(taps + across * channels);
        const Output to(line + target * channels);
        for (const Lanes at : vectors(channels)) to.set(at, to[at] + from[at]);
      }
    }
  }

  const PatchTiling& tiling_;
  const ConvShape& shape_;
  DType dtype_;
  Multiplier multiplier_;
  int threads_;
  const KernelArgs& args_;
  Scratch scratch_;
  float* for_products_;
  float* patches_;
  float* by_taps_;
  float* sums_;
};

}  // namespace

Kernel convolution_by_patches(const ConvProblem& problem, bool accumulates, const Context& context) {
  return [=, tiling = PatchTiling(problem), multiplier = Multiplier(problem.dtype, context.bf16_unit),
          threads = context.threads](const KernelArgs& args) {
    const PatchConvolution convolution(tiling, multiplier, threads, args);
    if (problem.pass == ConvPass::forward) return convolution.forward();
    problem.pass == ConvPass::input_gradient ? convolution.input_gradient()
                                             : convolution.weight_gradient(accumulates);
  };
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
