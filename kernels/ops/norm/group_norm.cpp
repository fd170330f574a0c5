#include <lockstep/kernels/image_ops.h>
#include <lockstep/kernels/ops/norm/channel_norm.h>

namespace lockstep {

Tensor group_norm(Tensor x, int groups, Tensor gain, Tensor bias, float epsilon, Where where) {
  const int64_t channels = x.spec().columns();
  if (groups <= 0 || channels % groups != 0) {
    refuse_call(x.graph(), "group_norm",
                fmt::format("the {} channels of {} do not make {} equal groups", channels,
                            to_string(x.spec()), groups),
                where);
  }
  const ChannelNorm norm{
      .name = "group_norm", .epsilon = epsilon, .per_sample = true, .group_width = channels / groups};
  return normalise_channels(norm, x, gain, bias, /*present=*/{}, where).y;
}

}  // namespace lockstep
