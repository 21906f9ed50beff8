// Compiled once per instruction set.
#include "ops.h"

#include "ops_attention.h"
#include "ops_product.h"
#include "ops_rows.h"

namespace sut {

#ifdef SUT_AVX2
const Ops kAvx2Ops {
  "avx2",
#else
const Ops kPortableOps{"portable",
#endif
      product, quantise, normalise, add_scaled, multiply, to_half, from_half, attend, arg_max,
      sum_exp
};

}  // namespace sut
