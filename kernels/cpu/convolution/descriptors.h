#pragma once

#include <memory>
#include <span>

#include <dnnl.h>

#include <lockstep/kernels/ops/convolution/convolution.h>

// Describes convolutions to oneDNN. All that differs between its versions 2 and 3 is behind this.
namespace lockstep::cpu::dnnl {

/// A tensor's type, and how it lies in memory.
using Layout =
    std::shared_ptr<const std::remove_pointer_t<decltype(dnnl_primitive_desc_query_md({}, {}, 0))>>;

/// An implementation that oneDNN has chosen, for as many threads as OpenMP had then. Nothing is compiled yet.
using Choice = std::shared_ptr<dnnl_primitive_desc>;

struct ConvLayouts {
  Layout x, weight, bias, y;
};

/// Throws a `memory` or `device` error: "oneDNN could not <action>".
void check(dnnl_status_t status, const char* action);

dnnl_engine_t engine();

/// With the tag `dnnl_format_tag_any`, the convolution decides. The type is FP32 or BF16.
Layout make_layout(std::span<const int64_t> sizes, DType dtype, dnnl_format_tag_t tag);

/// The layout in which the implementation takes one of its DNNL_ARG_* arguments.
Layout layout_of(const Choice& choice, int argument);

/// "jit:avx2", "x64:gemm:jit", "ref:any" and so on.
std::string_view implementation_of(const Choice& choice);

// Both take their scratchpad from the caller, and never compute in a narrower type.

/// Null if oneDNN has no implementation for these types and layouts.
Choice choose_convolution(ConvPass pass, const ConvShape& shape, const ConvLayouts& layouts);
Choice choose_reorder(const Layout& from, const Layout& to);

}  // namespace lockstep::cpu::dnnl
