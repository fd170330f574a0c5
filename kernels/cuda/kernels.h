#pragma once

#include <lockstep/kernels/cuda/context.h>

// Each of these is defined beside the kernels that it adds.
namespace lockstep::cuda {

void add_accuracy_kernels(KernelTable<Context>& table);
void add_activation_kernels(KernelTable<Context>& table);
void add_arithmetic_kernels(KernelTable<Context>& table);
void add_attention_kernels(KernelTable<Context>& table);
void add_cached_attention_kernels(KernelTable<Context>& table);
void add_channel_norm_kernels(KernelTable<Context>& table);
void add_column_sum_kernels(KernelTable<Context>& table);
void add_columns_kernels(KernelTable<Context>& table);
void add_convolution_kernels(KernelTable<Context>& table);
void add_cross_entropy_kernels(KernelTable<Context>& table);
void add_dropout_kernels(KernelTable<Context>& table);
void add_elementwise_kernels(KernelTable<Context>& table);
void add_embedding_kernels(KernelTable<Context>& table);
void add_head_norm_kernels(KernelTable<Context>& table);
void add_matmul_kernels(KernelTable<Context>& table);
void add_norm_kernels(KernelTable<Context>& table);
void add_pooling_kernels(KernelTable<Context>& table);
void add_quantized_kernels(KernelTable<Context>& table);
void add_rearrange_kernels(KernelTable<Context>& table);
void add_reduction_kernels(KernelTable<Context>& table);
void add_rope_kernels(KernelTable<Context>& table);
void add_softmax_kernels(KernelTable<Context>& table);
void add_text_pooling_kernels(KernelTable<Context>& table);
void add_update_kernels(KernelTable<Context>& table);

}  // namespace lockstep::cuda
