#include <dnnl_debug.h>

#include <lockstep/core/base/error.h>
#include <lockstep/kernels/cpu/convolution/descriptors.h>

namespace lockstep::cpu::dnnl {
namespace {

std::shared_ptr<dnnl_primitive_attr> strict_attributes() {
  dnnl_primitive_attr_t created = nullptr;
  check(dnnl_primitive_attr_create(&created), "make attributes");
  std::shared_ptr<dnnl_primitive_attr> attributes(created, dnnl_primitive_attr_destroy);
  check(dnnl_primitive_attr_set_scratchpad_mode(created, dnnl_scratchpad_mode_user), "take a scratchpad");
  // The default follows an environment variable, which can allow TF32 and BF16.
  check(dnnl_primitive_attr_set_fpmath_mode(created, dnnl_fpmath_mode_strict), "keep to FP32");
  return attributes;
}

/// The arguments of oneDNN's three calls. The gradients need no hint of the forward pass on a CPU.
struct ConvRequest {
  dnnl_status_t submit(dnnl_primitive_desc_t* chosen) const;

  ConvPass pass;
  const Layout::element_type *x, *weight, *bias, *y;
  dnnl_dims_t strides, gaps, padding;
  const_dnnl_primitive_attr_t attributes;
};

#if DNNL_VERSION_MAJOR >= 3

dnnl_status_t ConvRequest::submit(dnnl_primitive_desc_t* chosen) const {
  if (pass == ConvPass::forward) {
    return dnnl_convolution_forward_primitive_desc_create(chosen, engine(), dnnl_forward_inference,
                                                          dnnl_convolution_direct, x, weight, bias, y,
                                                          strides, gaps, padding, padding, attributes);
  }
  if (pass == ConvPass::input_gradient) {
    return dnnl_convolution_backward_data_primitive_desc_create(chosen, engine(), dnnl_convolution_direct, x,
                                                                weight, y, strides, gaps, padding, padding,
                                                                nullptr, attributes);
  }
  return dnnl_convolution_backward_weights_primitive_desc_create(chosen, engine(), dnnl_convolution_direct, x,
                                                                 weight, nullptr, y, strides, gaps, padding,
                                                                 padding, nullptr, attributes);
}

#else

dnnl_status_t ConvRequest::submit(dnnl_primitive_desc_t* chosen) const {
  dnnl_convolution_desc_t convolution;
  dnnl_status_t status = dnnl_success;
  if (pass == ConvPass::forward) {
    status = dnnl_dilated_convolution_forward_desc_init(&convolution, dnnl_forward_inference,
                                                        dnnl_convolution_direct, x, weight, bias, y, strides,
                                                        gaps, padding, padding);
  } else if (pass == ConvPass::input_gradient) {
    status = dnnl_dilated_convolution_backward_data_desc_init(&convolution, dnnl_convolution_direct, x,
                                                              weight, y, strides, gaps, padding, padding);
  } else {
    status = dnnl_dilated_convolution_backward_weights_desc_init(
        &convolution, dnnl_convolution_direct, x, weight, nullptr, y, strides, gaps, padding, padding);
  }
  if (status != dnnl_success) return status;
  return dnnl_primitive_desc_create(chosen, &convolution, attributes, engine(), nullptr);
}

#endif

}  // namespace

void check(dnnl_status_t status, const char* action) {
  if (status == dnnl_success) return;
  fail(status == dnnl_out_of_memory ? Category::memory : Category::device, "oneDNN could not {}: {}", action,
       dnnl_status2str(status));
}

dnnl_engine_t engine() {
  // Never destroyed: oneDNN caches primitives until the process ends.
  static dnnl_engine* const host = [] {
    dnnl_engine_t created = nullptr;
    check(dnnl_engine_create(&created, dnnl_cpu, 0), "start");
    return created;
  }();
  return host;
}

Layout make_layout(std::span<const int64_t> sizes, DType dtype, dnnl_format_tag_t tag) {
  if (dtype != DType::f32 && dtype != DType::bf16) refuse_dtype("oneDNN", dtype);
  const dnnl_data_type_t type = dtype == DType::bf16 ? dnnl_bf16 : dnnl_f32;
  const auto rank = static_cast<int>(sizes.size());
#if DNNL_VERSION_MAJOR >= 3
  dnnl_memory_desc_t layout = nullptr;
  check(dnnl_memory_desc_create_with_tag(&layout, rank, sizes.data(), type, tag), "describe a tensor");
  return {layout, dnnl_memory_desc_destroy};
#else
  const auto layout = std::make_shared<dnnl_memory_desc_t>();
  check(dnnl_memory_desc_init_by_tag(layout.get(), rank, sizes.data(), type, tag), "describe a tensor");
  return layout;
#endif
}

Layout layout_of(const Choice& choice, int argument) {
  return {choice, dnnl_primitive_desc_query_md(choice.get(), dnnl_query_exec_arg_md, argument)};
}

std::string_view implementation_of(const Choice& choice) {
  const char* name = nullptr;
  check(dnnl_primitive_desc_query(choice.get(), dnnl_query_impl_info_str, 0, static_cast<void*>(&name)),
        "name an implementation");
  return name;
}

Choice choose_convolution(ConvPass pass, const ConvShape& shape, const ConvLayouts& layouts) {
  const auto attributes = strict_attributes();
  const ConvRequest request{.pass = pass,
                            .x = layouts.x.get(),
                            .weight = layouts.weight.get(),
                            .bias = layouts.bias.get(),
                            .y = layouts.y.get(),
                            .strides = {shape.height.stride, shape.width.stride},
                            .gaps = {shape.height.dilation - 1, shape.width.dilation - 1},
                            .padding = {shape.height.padding, shape.width.padding},
                            .attributes = attributes.get()};
  dnnl_primitive_desc_t chosen = nullptr;
  const dnnl_status_t status = request.submit(&chosen);
  if (status == dnnl_unimplemented) return nullptr;
  check(status, "plan a convolution");
  return {chosen, dnnl_primitive_desc_destroy};
}

Choice choose_reorder(const Layout& from, const Layout& to) {
  dnnl_primitive_desc_t chosen = nullptr;
  check(dnnl_reorder_primitive_desc_create(&chosen, from.get(), engine(), to.get(), engine(),
                                           strict_attributes().get()),
        "plan a change of layout");
  return {chosen, dnnl_primitive_desc_destroy};
}

}  // namespace lockstep::cpu::dnnl
