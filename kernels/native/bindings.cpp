// The Python module `sut_kernels._native`. It trusts its callers, which are in sut_kernels.
#include <optional>

#include "loader.h"
#include "stack.h"
#include "vocabulary.h"

namespace sut {
namespace {

const Ops& ops_named(const std::string& name) {
  for (auto ops = available_ops(); *ops; ++ops)
    if ((*ops)->name == name) return **ops;
  throw std::invalid_argument("this processor does not run " + name);
}

nb::list instruction_set_names() {
  nb::list names;
  for (auto ops = available_ops(); *ops; ++ops) names.append((*ops)->name);
  return names;
}

// One matrix, [inputs][outputs], for the large products that go into making a preview.
class Multiplier {
 public:
  Multiplier(Array<const float> w, Format format, int threads, const std::string& instruction_set)
      : compute_(ops_named(instruction_set), threads),
        matrix_({w.data(), {0, int64_t(w.shape(1)), 1}, 1, int(w.shape(0)), int(w.shape(1))},
                nullptr, {arena_, compute_.pool, compute_.ops, format}) {}

  void multiply(Array<const float> in, Array<float> out) {
    const int count = int(in.shape(0));
    const Table<uint8_t> bytes(count, 2 * round_up(matrix_.inputs(), kSpan));
    std::vector<Operand> rows(count);
    std::vector<float*> targets(count);
    const nb::gil_scoped_release no_gil;
    compute_.rows(count, kElementCost * matrix_.inputs(), [&](int i, int) {
      rows[i] = matrix_.operand(compute_.ops, in.data() + i * in.shape(1), bytes[i]);
      targets[i] = out.data() + i * out.shape(1);
    });
    compute_.dense(matrix_, rows.data(), targets.data(), count);
  }

 private:
  Arena arena_;
  Compute compute_;
  Matrices matrix_;
};

class Model {
 public:
  // With a `shortlist` of 0 the vocabulary has no preview, and is a matrix like any other.
  Model(nb::handle spec, nb::callable find, nb::callable format_of, int shortlist, int threads,
        const std::string& instruction_set)
      : compute_(ops_named(instruction_set), threads) {
    const Loader loader(find, format_of, kept_, arena_, compute_);
    // Reading a matrix of the vocabulary takes the most memory, so that comes first. A token table
    // comes last, since another thread is making it.
    OutputWeights output;
    if (!shortlist) output.matrix = loader.matrices("vocabulary");
    StackWeights decoder = loader.stack("decoder", spec);
    std::optional<StackWeights> encoder;
    if (!spec.attr("encoder").is_none()) encoder = loader.stack("encoder", spec);
    if (shortlist) {
      output.table = &table_.emplace(loader.token_table(spec));
      output.preview.emplace(loader.preview(shortlist), *table_, compute_);
    }
    const auto start = [&](std::optional<Stack>& stack, StackWeights& weights, const char* name) {
      if (!weights.embedding.data) weights.tied_table = output.table;
      stack.emplace(std::move(weights), loader.state(name), compute_);
    };
    start(decoder_, decoder, "decoder");
    if (encoder) start(encoder_, *encoder, "encoder");
    vocabulary_.emplace(std::move(output), *decoder_, loader.searches(), loader.sampled(),
                        Loader::special_tokens(spec), compute_);
  }

  void tick(bool encoder, int rows) {
    Stack& stack = encoder ? encoder_.value() : *decoder_;
    stack.tick(checked(stack, rows));
  }

  void emit(int rows) { vocabulary_->emit(checked(*decoder_, rows)); }

  void project_source(int rows) {
    decoder_->write_source(encoder_.value(), checked(encoder_.value(), rows));
  }

 private:
  static int checked(const Stack& stack, size_t rows) {
    if (rows > size_t(stack.state().capacity()))
      throw std::out_of_range("more rows than the state has");
    return int(rows);
  }

  nb::list kept_;  // the arrays that raw pointers refer to
  Arena arena_;
  Compute compute_;
  std::optional<TokenTable> table_;
  std::optional<Stack> encoder_, decoder_;
  std::optional<Vocabulary> vocabulary_;
};

}  // namespace
}  // namespace sut

NB_MODULE(_native, m) {
  using sut::Format, sut::Model, sut::Multiplier;
  const auto no_gil = nb::call_guard<nb::gil_scoped_release>();
  nb::set_leak_warnings(false);  // an engine may well live until the interpreter ends
  m.def("instruction_sets", sut::instruction_set_names);
  nb::enum_<Format>(m, "Format")
      .value("FLOAT32", Format::kFloat32)
      .value("INT8", Format::kInt8)
      .value("SPARSE_INT8", Format::kSparseInt8)
      .value("W8A16", Format::kW8A16)
      .value("INT4", Format::kInt4)
      .value("INT4_TWICE", Format::kInt4Twice);
  nb::class_<Multiplier>(m, "Multiplier")
      .def(nb::init<sut::Array<const float>, Format, int, const std::string&>())
      .def("multiply", &Multiplier::multiply);
  nb::class_<Model>(m, "Model")
      .def(nb::init<nb::handle, nb::callable, nb::callable, int, int, const std::string&>())
      .def("tick", &Model::tick, no_gil)
      .def("emit", &Model::emit, no_gil)
      .def("project_source", &Model::project_source, no_gil);
}
