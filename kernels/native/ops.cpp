// Compiled once per instruction set.
#include "ops.h"

#include "ops_attention.h"
#include "ops_product.h"
#include "ops_rows.h"

namespace sut {

#ifdef SUT_AVX2
const Ops kAvx2Ops{"avx2", product, quantise, layer_norm, add_scaled, attend, arg_max, sum_exp};
#else
const Ops kPortableOps{"portable", product, quantise, layer_norm,
                       add_scaled, attend,  arg_max,  sum_exp};
#endif

}  // namespace sut
