#include <cudnn.h>

size_t cudnnGetVersion() {
  return CUDNN_VERSION;
}
