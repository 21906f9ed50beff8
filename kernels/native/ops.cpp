// Compiled once for each instruction set, with SUT_OPS as its name.
#include "ops.h"

#include "ops_attention.h"
#include "ops_causal.h"
#include "ops_int4.h"
#include "ops_pack.h"
#include "ops_product.h"
#include "ops_rows.h"
#include "ops_shortlist.h"
#include "ops_sparse.h"
#include "ops_vocabulary.h"

#define SUT_QUOTED(name) #name
#define SUT_NAME(name) SUT_QUOTED(name)

namespace sut::instruction_sets {

namespace {

void any_product(const MatrixView& m, int first, int last, const Operand* rows,
                 float* const* outputs, int count, Activation activation) {
  if (m.format == Format::kSparseInt8)
    return sparse_product(m, first, last, rows, outputs, count, activation);
  (int4_planes(m.format) ? int4_product : product)(m, first, last, rows, outputs, count,
                                                   activation);
}

}  // namespace

extern const Ops SUT_OPS;
const Ops SUT_OPS{SUT_NAME(SUT_OPS), any_product,  quantise,   quantise_w8a16,  quantise_sparse,
                  list_inputs,       normalise,    add_scaled, multiply,        store_row,
                  from_half,         rotate,       attend,     attend_causally, arg_max,
                  sum_exp,           find_within,  keep_from,  sum_from,        pack,
                  quantise_groups,   score_tokens, tabulate,   add_signs,       shortlist};

}  // namespace sut::instruction_sets
