// One tick of an encoder or decoder.
//
// Live rows are numbered 0 to n - 1 in `live_`, and all scratch is indexed by that number. A *pair*
// is one (row, chosen expert), numbered row * top_k + choice. In a dense sublayer a row is its own
// only pair.
#pragma once

#include <vector>

#include "compute.h"
#include "model.h"

namespace sut {

class Stack {
 public:
  Stack(StackWeights weights, const StackState& state, Compute& compute);

  void tick(int bound);

  // A halted row's output, after the final norm.
  void read_output(int row, float* out) const;

  // Writes every layer's cross-attention entries for the encoder's stopped rows, and frees them.
  void write_source(Stack& encoder, int bound);

  const StackState& state() const { return state_; }

 private:
  static constexpr int kCausalQueries = 96;  // that attend together, unless one row has more

  // Consecutive pairs of `order_` that share an expert.
  struct Tile {
    int expert, first, count;
  };

  void find_rows(int bound, Status status);
  void enter();
  void read_rows(const Grid<float>& from, const int32_t* rows, int count, const Norm& norm,
                 const Matrices& reader);
  void run_layer(int layer, bool writes_entries);
  void run_sublayer(int layer, int number, bool writes_entries);
  void feed_forward(const Sublayer& sublayer);
  void finish_inner(const Sublayer& sublayer, int pair);
  void score(const Scorer& scorer, int count);
  void choose_experts(const Sublayer& sublayer, int i);
  void trace_experts(int layer, int number);
  void plan_tiles(const Sublayer& sublayer, int number);
  int spans_per_tile(const Matrices& matrices) const;
  template <class Body>
  void over_tiles(const Matrices& matrices, const Body& body);
  const MatrixView* of_next_tile(const Matrices& matrices, const Tile& tile) const;
  void project_pairs(const Matrices& matrices, const Operand* in, int in_divisor,
                     const Table<float>& out);
  void routed_feed_forward(const Sublayer& sublayer);
  void project(const Sublayer& sublayer, const Matrices& matrices, const Operand* in,
               int in_divisor, const Table<float>& out);
  void dense(const Matrices& matrix, const Operand* in, int count, const Table<float>& out,
             Activation activation = Activation::kNone);
  void multiply(const Matrices& matrices, const Tile& tile, Span span, const Operand* in,
                int in_divisor, const Table<float>& out, const MatrixView* next,
                Activation activation = Activation::kNone);
  void group_by_source();
  void attend_all(const Sublayer& sublayer);
  int list_entries(const Sublayer& sublayer, int row, int most, const void** entries) const;
  void attend(const Sublayer& sublayer, int first, int rows, int thread);
  void apply_rope(const Norm& norm, int i, float* heads, int width) const;
  void write_rope_entries(const Sublayer& attention);
  void group_by_sequence();
  void attend_causally(const Sublayer& attention);
  void combine(const Sublayer& sublayer, int i);
  void halt();
  void read_gate(int i);
  void exit();
  void sweep();
  void leave_after(int layer);
  void give_away(int row, float halt_logit);
  void write_first_entries();
  void write_own_entries(const Sublayer& attention);
  void copy_values(const Sublayer& attention);
  void write_entries(const Sublayer& attention, const Operand* in, const int32_t* entries,
                     int count);
  void stop(int row);

  StackWeights w_;
  StackState state_;
  Compute& compute_;
  const Ops& ops_;
  int max_top_k_, max_inner_, max_keys_, max_causal_queries_;

  std::vector<int> live_, left_;  // the second has those that left this sweep at an earlier layer
  std::vector<int> groups_;       // the bounds in `live_` of each group of rows with the same keys
  Table<float> normed_;           // per row
  Table<uint8_t> row_bytes_;
  Table<float> hidden_, scores_;
  std::vector<const float*> inputs_;
  std::vector<Operand> operands_;
  std::vector<int32_t> row_entries_;
  std::vector<float*> targets_;

  std::vector<int> experts_, order_, starts_;  // per pair; pairs sorted by expert; per expert
  std::vector<float> weights_;
  std::vector<Tile> tiles_;
  Table<float> inner_, up_outputs_, outputs_;  // per pair
  Table<uint8_t> pair_bytes_;
  Table<int32_t> pair_lines_;
  std::vector<Operand> pair_operands_;

  Table<const void*> entry_pointers_;  // per thread
  Table<float*> query_pointers_;
  Table<float> attention_scores_;
  Table<float> entry_scratch_;  // kProductRows per thread
  Table<float> causal_scratch_;
};

}  // namespace sut
