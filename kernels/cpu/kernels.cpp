#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/kernels.cpp"
#include <lockstep/kernels/cpu/simd.h>

namespace lockstep::cpu {

// These do little arithmetic, so one version serves every instruction set.
void add_accuracy_kernels(KernelTable<Context>& table);
void add_columns_kernels(KernelTable<Context>& table);
void add_rearrange_kernels(KernelTable<Context>& table);

}  // namespace lockstep::cpu

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

void add_activation_kernels(KernelTable<Context>& table);
void add_arithmetic_kernels(KernelTable<Context>& table);
void add_attention_kernels(KernelTable<Context>& table);
void add_attention_backward_kernels(KernelTable<Context>& table);
void add_cached_attention_kernels(KernelTable<Context>& table);
void add_convolution_kernels(KernelTable<Context>& table);
void add_channel_norm_kernels(KernelTable<Context>& table);
void add_cross_entropy_kernels(KernelTable<Context>& table);
void add_dropout_kernels(KernelTable<Context>& table);
void add_elementwise_kernels(KernelTable<Context>& table);
void add_embedding_kernels(KernelTable<Context>& table);
void add_head_norm_kernels(KernelTable<Context>& table);
void add_matmul_kernels(KernelTable<Context>& table);
void add_norm_kernels(KernelTable<Context>& table);
void add_pooling_kernels(KernelTable<Context>& table);
void add_quantized_kernels(KernelTable<Context>& table);
void add_reduction_kernels(KernelTable<Context>& table);
void add_rope_kernels(KernelTable<Context>& table);
void add_softmax_kernels(KernelTable<Context>& table);
void add_text_pooling_kernels(KernelTable<Context>& table);
void add_update_kernels(KernelTable<Context>& table);

const KernelTable<Context>* target_kernels() {
  static const KernelTable<Context> kernels = [] {
    KernelTable<Context> table;
    add_accuracy_kernels(table);
    add_activation_kernels(table);
    add_arithmetic_kernels(table);
    add_attention_kernels(table);
    add_attention_backward_kernels(table);
    add_cached_attention_kernels(table);
    add_channel_norm_kernels(table);
    add_columns_kernels(table);
    add_convolution_kernels(table);
    add_cross_entropy_kernels(table);
    add_dropout_kernels(table);
    add_elementwise_kernels(table);
    add_embedding_kernels(table);
    add_head_norm_kernels(table);
    add_matmul_kernels(table);
    add_norm_kernels(table);
    add_pooling_kernels(table);
    add_quantized_kernels(table);
    add_rearrange_kernels(table);
    add_reduction_kernels(table);
    add_rope_kernels(table);
    add_softmax_kernels(table);
    add_text_pooling_kernels(table);
    add_update_kernels(table);
    return table;
  }();
  return &kernels;
}

const char* target_name() {
  return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(target_kernels);
HWY_EXPORT(target_name);

const KernelTable<Context>& kernel_table() {
  return *HWY_DYNAMIC_DISPATCH(target_kernels)();
}

const KernelTable<Context>& plain_kernel_table() {
  return *HWY_STATIC_DISPATCH(target_kernels)();
}

const char* instruction_set() {
  return HWY_DYNAMIC_DISPATCH(target_name)();
}

}  // namespace lockstep::cpu
#endif
