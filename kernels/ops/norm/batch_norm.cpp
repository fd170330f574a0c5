#include <lockstep/kernels/ops/norm/channel_norm.h>

namespace lockstep {

BatchNormResult batch_norm(Tensor x, Tensor gain, Tensor bias, Tensor present, float epsilon,
                           const GatherFromRanks& gather, Where where) {
  return normalise_channels({.name = "batch_norm", .epsilon = epsilon, .gather = gather}, x, gain, bias,
                            present, where);
}

Tensor batch_norm_with(Tensor x, Tensor gain, Tensor bias, Tensor mean, Tensor variance, float epsilon,
                       Where where) {
  return record(NormaliseChannels({.name = "batch_norm", .epsilon = epsilon}),
                {x, gain, bias, mean, variance}, where)[0];
}

}  // namespace lockstep
