// The Python module `sut_kernels._native`. It trusts its one caller, sut_kernels/native.py.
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

class Model {
 public:
  Model(nb::handle spec, nb::callable find, bool int8, int threads,
        const std::string& instruction_set)
      : compute_(ops_named(instruction_set), threads) {
    const bool w8a16 = nb::cast<bool>(spec.attr("w8a16"));
    const Loader loader(find, kept_,
                        Packing{arena_, compute_.pool, int8, compute_.ops.weight_offset, w8a16});
    Matrices output_embedding = loader.matrices("vocabulary");  // first: it is the largest to read
    decoder_.emplace(loader.stack("decoder", spec), loader.state("decoder"), compute_);
    vocabulary_.emplace(std::move(output_embedding), *decoder_, loader.searches(), loader.sampled(),
                        Loader::special_tokens(spec), compute_);
    if (!spec.attr("encoder").is_none())
      encoder_.emplace(loader.stack("encoder", spec), loader.state("encoder"), compute_);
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
  std::optional<Stack> encoder_, decoder_;
  std::optional<Vocabulary> vocabulary_;
};

}  // namespace
}  // namespace sut

NB_MODULE(_native, m) {
  using sut::Model;
  const auto no_gil = nb::call_guard<nb::gil_scoped_release>();
  nb::set_leak_warnings(false);  // an engine may well live until the interpreter ends
  m.def("instruction_sets", sut::instruction_set_names);
  nb::class_<Model>(m, "Model")
      .def(nb::init<nb::handle, nb::callable, bool, int, const std::string&>())
      .def("tick", &Model::tick, no_gil)
      .def("emit", &Model::emit, no_gil)
      .def("project_source", &Model::project_source, no_gil);
}
