// Compiled once for each instruction set, with SUT_OPS as its name.
#include "ops.h"

#include "ops_attention.h"
#include "ops_causal.h"
#include "ops_product.h"
#include "ops_rows.h"

#define SUT_QUOTED(name) #name
#define SUT_NAME(name) SUT_QUOTED(name)

namespace sut::instruction_sets {

extern const Ops SUT_OPS;
const Ops SUT_OPS{SUT_NAME(SUT_OPS), kWeightOffset, product,    quantise,        quantise_w8a16,
                  list_lines,        normalise,     add_scaled, multiply,        to_half,
                  from_half,         rotate,        attend,     attend_causally, arg_max,
                  sum_exp,           find_within,   keep_from,  sum_from};

}  // namespace sut::instruction_sets
