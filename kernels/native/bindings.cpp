// The Python module `sut_kernels._native`. It trusts its one caller, sut_kernels/native.py.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <optional>
#include <string>

#include "stack.h"
#include "vocabulary.h"

namespace nb = nanobind;

namespace sut {
namespace {

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Indices = Array<const int32_t>;

const Ops& best_ops() {
#ifdef SUT_HAS_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return kAvx2Ops;
#endif
  return kPortableOps;
}

// Reads weights and buffers by name. `find(name)` gives a numpy array, or None if there is none.
class Loader {
 public:
  Loader(nb::callable find, bool int8, nb::list kept) : find_(find), int8_(int8), kept_(kept) {}

  Matrices matrices(const std::string& name, bool exact = false) const {
    const nb::object found = find_(name + ".weight");
    if (found.is_none()) return {};
    const auto w = nb::cast<nb::ndarray<const float, nb::ndim<3>, nb::device::cpu>>(found, false);
    const StridedWeights strided{w.data(),
                                 {w.stride(0), w.stride(1), w.stride(2)},
                                 int(w.shape(0)),
                                 int(w.shape(1)),
                                 int(w.shape(2))};
    return {strided, pointer<const float>(name + ".bias"), int8_ && !exact};
  }

  StackWeights stack(const std::string& name, nb::handle model) const {
    const nb::object shape = model.attr(name.c_str());
    const auto size = [&](const char* field) { return nb::cast<int>(shape.attr(field)); };
    const bool gelu = nb::cast<std::string>(model.attr("activation")) == "gelu";
    StackWeights w{size("width"),
                  size("steps"),
                  size("heads"),
                  size("head_width"),
                  /*causal=*/name == "decoder",
                  gelu ? Activation::kGelu : Activation::kRelu,
                  nb::cast<float>(model.attr("embedding_scale")(name)),
                  pointer<const float>(name + ".embedding"),
                  pointer<const float>(name + ".positions"),
                  pointer<const float>(name + ".self_attention.relative"),
                  matrices(name + ".self_attention.key_value"),
                  {},
                  scorer(name + ".gate", Activation::kGelu),
                  norm(name + ".gate_norm"),
                  norm(name + ".final_norm")};
    const bool pre_norm = nb::cast<bool>(shape.attr("pre_norm"));
    const auto add = [&](Sublayer::Kind kind, const std::string& part, const char* in,
                         const char* out, const char* top_k) {
      const Norm own = norm(part + ".norm");
      if (!own.weight) return;
      w.sublayers.push_back({kind, pre_norm ? own : Norm{}, pre_norm ? Norm{} : own,
                             scorer(part + ".router", Activation::kTanh), matrices(part + in),
                             matrices(part + out), size(top_k)});
    };
    add(Sublayer::kSelfAttention, name + ".self_attention", ".query", ".output", "attention_top_k");
    add(Sublayer::kCrossAttention, name + ".cross_attention", ".query", ".output",
        "attention_top_k");
    add(Sublayer::kFeedForward, name + ".feed_forward", ".up", ".down", "ff_top_k");
    return w;
  }

  StackState state(const std::string& stack) const {
    const std::string rows = "state." + stack + ".rows.", cache = "state." + stack + ".cache.";
    const auto ints = [&](const char* field) { return pointer<int32_t>(rows + field); };
    const auto floats = [&](const char* field) { return pointer<float>(rows + field); };
    return {ints("status"),
            ints("token"),
            ints("position"),
            ints("seq_slot"),
            ints("step"),
            ints("max_steps"),
            ints("source_length"),
            ints("min_position"),
            ints("last_position"),
            floats("log_floor"),
            floats("log_remaining"),
            floats("temperature"),
            grid<float>(rows + "raw"),
            grid<float>(rows + "settled"),
            grid<float>(rows + "mixture"),
            grid<float>(cache + "entries"),
            grid<int32_t>(cache + "kv_slots"),
            grid<int32_t>("state.source_entries"),
            pointer<int32_t>(cache + "steps"),
            grid<int64_t>("state." + stack + ".assignments")};
  }

  SampledTokens sampled() const {
    return {pointer<float>("state.sampled.uniforms"), pointer<int32_t>("state.sampled.tokens"),
            pointer<float>("state.sampled.log_probs")};
  }

 private:
  template <class T>
  Array<T> keep(const std::string& name) const {
    const nb::object found = find_(name);
    if (found.is_none()) return {};
    nb::list(kept_).append(found);
    return nb::cast<Array<T>>(found, /*convert=*/false);
  }

  template <class T>
  T* pointer(const std::string& name) const {
    return keep<T>(name).data();
  }

  template <class T>
  Grid<T> grid(const std::string& name) const {
    const Array<T> array = keep<T>(name);
    return {array.data(), int(array.shape(0)), int(array.shape(1))};
  }

  Norm norm(const std::string& name) const {
    return {pointer<const float>(name + ".weight"), pointer<const float>(name + ".bias")};
  }

  Scorer scorer(const std::string& name, Activation activation) const {
    return {matrices(name + ".hidden"), matrices(name + ".scores", /*exact=*/true), activation};
  }

  nb::callable find_;
  bool int8_;
  nb::list kept_;
};

class Model {
 public:
  Model(nb::handle shape, nb::callable find, bool int8, int threads, bool portable)
      : compute_(portable ? kPortableOps : best_ops(), threads) {
    const Loader loader(find, int8, kept_);
    Matrices output_embedding = loader.matrices("vocabulary");  // first: it is the largest to read
    decoder_.emplace(loader.stack("decoder", shape), loader.state("decoder"), compute_);
    vocabulary_.emplace(std::move(output_embedding), *decoder_, loader.sampled(), compute_);
    if (shape.attr("encoder").is_none()) return;
    encoder_.emplace(loader.stack("encoder", shape), loader.state("encoder"), compute_);
    cross_key_value_ = loader.matrices("decoder.cross_attention.key_value");
  }

  void tick(bool encoder, int rows) {
    Stack& stack = encoder ? encoder_.value() : *decoder_;
    stack.tick(checked(stack, rows));
  }

  void emit(int rows) { vocabulary_->emit(checked(*decoder_, rows)); }

  void project_source(const Indices& rows, const Indices& entries) {
    std::vector<float*> targets(checked(encoder_.value(), rows.size()));
    for (size_t i = 0; i < targets.size(); ++i)
      targets[i] = decoder_->state().entries[entries.data()[i]];
    encoder_->project_outputs(rows.data(), int(targets.size()), cross_key_value_, targets.data());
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
  Compute compute_;
  std::optional<Stack> encoder_, decoder_;
  std::optional<Vocabulary> vocabulary_;
  Matrices cross_key_value_;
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
