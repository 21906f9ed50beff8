// One tick of an encoder or decoder.
//
// Live rows are numbered 0 to n - 1 in `live_`, and all scratch is indexed by that number. A *pair*
// is one (row, chosen expert), numbered row * top_k + choice.
#pragma once

#include <vector>

#include "compute.h"
#include "model.h"

namespace sut {

class Stack {
 public:
  Stack(StackWeights weights, const StackState& state, Compute& compute);

  void tick(int bound);

  // Halted rows' outputs, through the final norm and `matrix`.
  void project_outputs(const int32_t* rows, int count, const Matrices& matrix, float* const* out);

  const StackState& state() const { return state_; }

 private:
  // Consecutive pairs of `order_` that share an expert.
  struct Tile {
    int expert, first, count;
  };

  void find_rows(int bound, Status status);
  void enter();
  void run_sublayer(int number);
  void score(const Scorer& scorer, int count);
  void choose_experts(const Sublayer& sublayer, int i);
  void plan_tiles(int number);
  void multiply(const Matrices& matrices, const Tile& tile, const Operand* in, int in_divisor,
                const Table<float>& out, Activation activation = Activation::kNone);
  void attend(const Sublayer& sublayer, int i, int thread);
  void combine(const Sublayer& sublayer, int i);
  void halt();
  void read_gate(int i);
  void write_entries();
  void stop(int row);

  StackWeights w_;
  StackState state_;
  Compute& compute_;
  const Ops& ops_;
  int max_top_k_, max_inner_, max_keys_;

  std::vector<int> live_;
  Table<float> normed_;  // per row
  Table<uint8_t> row_bytes_;
  Table<float> hidden_, scores_;
  std::vector<const float*> inputs_;
  std::vector<Operand> operands_;
  std::vector<float*> targets_;

  std::vector<int> experts_, order_, starts_;  // per pair; pairs sorted by expert; per expert
  std::vector<float> weights_;
  std::vector<Tile> tiles_;
  Table<float> inner_, outputs_;  // per pair
  Table<uint8_t> pair_bytes_;
  std::vector<Operand> pair_operands_;

  Table<const float*> key_pointers_;  // per thread
  Table<float> attention_scratch_;
};

}  // namespace sut
