// The Python module `sut_kernels._native`. It trusts its one caller, sut_kernels/native.py.
#include <optional>

#include "loader.h"
#include "stack.h"
#include "vocabulary.h"

namespace sut {
namespace {

using Indices = Array<const int32_t>;

const Ops& best_ops() {
#ifdef SUT_HAS_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))  // and so F16C
    return kAvx2Ops;
#endif
  return kPortableOps;
}

class Model {
 public:
  Model(nb::handle spec, nb::callable find, bool int8, int threads, bool portable)
      : compute_(portable ? kPortableOps : best_ops(), threads) {
    const Loader loader(find, kept_, Packing{arena_, compute_.pool, int8});
    Matrices output_embedding = loader.matrices("vocabulary");  // first: it is the largest to read
    decoder_.emplace(loader.stack("decoder", spec), loader.state("decoder"), compute_);
    vocabulary_.emplace(std::move(output_embedding), *decoder_, loader.sampled(),
                        Loader::special_tokens(spec), compute_);
    if (!spec.attr("encoder").is_none())
      encoder_.emplace(loader.stack("encoder", spec), loader.state("encoder"), compute_);
  }

  void tick(bool encoder, int rows) {
    Stack& stack = encoder ? encoder_.value() : *decoder_;
    stack.tick(checked(stack, rows));
  }

  void emit(int rows) { vocabulary_->emit(checked(*decoder_, rows)); }

  void project_source(const Indices& rows, const Indices& entries) {
    const int count = checked(encoder_.value(), rows.size());
    decoder_->write_source(*encoder_, rows.data(), entries.data(), count);
  }

  void log_probs(const Indices& rows, const Array<float>& out) {
    vocabulary_->log_probs(rows.data(), checked(*decoder_, rows.size()), out.data());
  }

  void likeliest(const Indices& rows, int wanted, const Array<float>& values,
                 const Array<int32_t>& ids) {
    vocabulary_->likeliest(rows.data(), checked(*decoder_, rows.size()), wanted, values.data(),
                           ids.data());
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
  m.def("instruction_set", [] { return sut::best_ops().name; });
  nb::class_<Model>(m, "Model")
      .def(nb::init<nb::handle, nb::callable, bool, int, bool>())
      .def("tick", &Model::tick, no_gil)
      .def("emit", &Model::emit, no_gil)
      .def("project_source", &Model::project_source, no_gil)
      .def("likeliest", &Model::likeliest, no_gil)
      .def("log_probs", &Model::log_probs, no_gil);
}
