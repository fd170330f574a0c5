#include <lockstep/kernels/cuda/convolution/direct.h>
#include <lockstep/kernels/cuda/convolution/route.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/cuda/reduction/column_sum.h>

namespace lockstep::cuda {
namespace {

/// A place in a batch of images, without the channel.
struct ConvPixel {
  __device__ static ConvPixel at(int64_t index, int height, int width) {
    return {index / width / height, static_cast<int>(index / width % height),
            static_cast<int>(index % width)};
  }

  __device__ bool inside(int height, int width) const {
    return row >= 0 && row < height && column >= 0 && column < width;
  }

  __device__ int64_t index(int height, int width) const { return (sample * height + row) * width + column; }

  int64_t sample;
  int row, column;
};

/// The output for which a tap reads this input, if there is one. Otherwise a place outside the output.
__device__ int output_that_reads(const ConvAxis& axis, int input, int tap) {
  const int offset = input + axis.padding - tap * axis.dilation;
  return offset % axis.stride == 0 ? offset / axis.stride : -1;
}

// A thread takes one element of y.
// Accesses: exempt (arithmetic bounds it, and it runs only where cuDNN refuses).
template <class T>
__global__ void convolve_directly(const T* x, const T* weight, const T* bias, T* y, ConvShape shape) {
  const int64_t at = thread_index();
  if (at >= shape.y_elements()) return;
  const ConvAxis height = shape.height;
  const ConvAxis width = shape.width;
  const int depth = shape.group_inputs();
  const int64_t filter = at % shape.out_channels;
  const int64_t first_channel = filter / shape.group_outputs() * depth;
  const ConvPixel mine = ConvPixel::at(at / shape.out_channels, height.output, width.output);

  float sum = 0;
  for (int i = 0; i < height.kernel; ++i) {
    for (int j = 0; j < width.kernel; ++j) {
      const ConvPixel source{mine.sample, height.source(mine.row, i), width.source(mine.column, j)};
      if (!source.inside(height.input, width.input)) continue;
      const T* values = x + source.index(height.input, width.input) * shape.in_channels + first_channel;
      const T* factors = weight + (filter * depth * height.kernel + i) * width.kernel + j;
      for (int k = 0; k < depth; ++k) sum += to_float(values[k]) * to_float(factors[k * shape.taps()]);
    }
  }
  y[at] = from_float<T>(bias == nullptr ? sum : sum + to_float(bias[filter]));
}

// A thread takes one element of dx, and gathers from the outputs that it fed.
// Accesses: exempt (arithmetic bounds it, and it runs only where cuDNN refuses).
template <class T>
__global__ void gather_input_gradient(const T* dy, const T* weight, T* dx, ConvShape shape) {
  const int64_t at = thread_index();
  if (at >= shape.x_elements()) return;
  const ConvAxis height = shape.height;
  const ConvAxis width = shape.width;
  const int depth = shape.group_inputs();
  const int filters = shape.group_outputs();
  const int64_t channel = at % shape.in_channels;
  const int64_t first_filter = channel / depth * filters;
  const int64_t filter_size = depth * shape.taps();
  const ConvPixel mine = ConvPixel::at(at / shape.in_channels, height.input, width.input);

  float sum = 0;
  for (int i = 0; i < height.kernel; ++i) {
    for (int j = 0; j < width.kernel; ++j) {
      const ConvPixel reader{mine.sample, output_that_reads(height, mine.row, i),
                             output_that_reads(width, mine.column, j)};
      if (!reader.inside(height.output, width.output)) continue;
      const T* values = dy + reader.index(height.output, width.output) * shape.out_channels + first_filter;
      const T* factors =
          weight + first_filter * filter_size + (channel % depth * height.kernel + i) * width.kernel + j;
      for (int k = 0; k < filters; ++k) sum += to_float(values[k]) * to_float(factors[k * filter_size]);
    }
  }
  dx[at] = from_float<T>(sum);
}

// partials [gridDim.y, the weight's elements]. A thread takes one element, over one run of y's pixels.
// Accesses: exempt (arithmetic bounds it, and it runs only where cuDNN refuses).
template <class T>
__global__ void sum_weight_gradient(const T* dy, const T* x, float* partials, ConvShape shape) {
  const int64_t at = thread_index();
  if (at >= shape.weight_elements()) return;
  const ConvAxis height = shape.height;
  const ConvAxis width = shape.width;
  const int depth = shape.group_inputs();
  const auto i = static_cast<int>(at / width.kernel % height.kernel);
  const auto j = static_cast<int>(at % width.kernel);
  const int64_t filter = at / shape.taps() / depth;
  const int64_t channel = filter / shape.group_outputs() * depth + at / shape.taps() % depth;

  float sum = 0;
  const int64_t end = shape.y_pixels() * (blockIdx.y + 1) / gridDim.y;
  for (int64_t pixel = shape.y_pixels() * blockIdx.y / gridDim.y; pixel < end; ++pixel) {
    const ConvPixel reader = ConvPixel::at(pixel, height.output, width.output);
    const ConvPixel source{reader.sample, height.source(reader.row, i), width.source(reader.column, j)};
    if (!source.inside(height.input, width.input)) continue;
    sum += to_float(dy[pixel * shape.out_channels + filter]) *
           to_float(x[source.index(height.input, width.input) * shape.in_channels + channel]);
  }
  partials[blockIdx.y * shape.weight_elements() + at] = sum;
}

}  // namespace

Kernel direct_convolution(const ConvProblem& problem, bool accumulates, cudaStream_t stream) {
  return [=](const KernelArgs& args) {
    const ConvShape& shape = problem.shape;
    with_element_type(problem.dtype, [&]<class T>(T) {
      Grid grid = one_thread_each(problem.result_elements());
      if (problem.pass == ConvPass::forward) {
        launch(convolve_directly<T>, grid, stream, args.in<T>(0), args.in<T>(1),
               problem.has_bias ? args.in<T>(2) : nullptr, args.out<T>(0), shape);
      } else if (problem.pass == ConvPass::input_gradient) {
        launch(gather_input_gradient<T>, grid, stream, args.in<T>(0), args.in<T>(1), args.out<T>(0), shape);
      } else {
        const int64_t parts = weight_gradient_partials(shape);
        auto* partials = Scratch(args.workspace).take<float>(parts * shape.weight_elements());
        grid.blocks.y = narrow<unsigned>(parts);
        launch(sum_weight_gradient<T>, grid, stream, args.in<T>(0), args.in<T>(1), partials, shape);
        sum_partials(partials, parts, shape.weight_elements(), args.out<float>(0), accumulates, stream);
      }
    });
  };
}

}  // namespace lockstep::cuda
