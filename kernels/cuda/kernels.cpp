#include <lockstep/kernels/cuda/kernels.h>

namespace lockstep::cuda {

const KernelTable<Context>& kernel_table() {
  static const KernelTable<Context> all = [] {
    KernelTable<Context> table;
    add_accuracy_kernels(table);
    add_activation_kernels(table);
    add_arithmetic_kernels(table);
    add_attention_kernels(table);
    add_cached_attention_kernels(table);
    add_channel_norm_kernels(table);
    add_column_sum_kernels(table);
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
  return all;
}

}  // namespace lockstep::cuda
