#include "recipes/kernels/attention.hpp"
#include "recipes/kernels/projection.hpp"

namespace run::recipes::kernels {

const Kernels kAvx512{attend, attend_backward, project, project_backward};

}  // namespace run::recipes::kernels
