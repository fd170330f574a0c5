#include <lockstep/core/kernel.h>
#include <lockstep/kernels/attention.h>
#include <lockstep/kernels/workspace.h>

namespace lockstep::cuda {

size_t workspace_bytes(const Attention& /*op*/, const Signature& /*signature*/) {
  return 0;
}

size_t workspace_bytes(const AttentionBackward& /*op*/, const Signature& signature) {
  return Scratch::bytes<float>(signature.inputs[2].elements());
}

}  // namespace lockstep::cuda
