// The Python modules `sut_kernels._training_*`, one for each instruction set. They trust their one
// caller, sut_kernels/training.py, to give tensors of the right types and shapes.
#include <nanobind/nanobind.h>

#include <stdexcept>
#include <tuple>

#include "attention.h"
#include "experts.h"
#include "routing.h"
#include "rows.h"

namespace nb = nanobind;

namespace sut::training {
namespace {

// The memory of a contiguous torch tensor, or null for None.
template <class Value>
Value* memory(nb::handle tensor) {
  if (tensor.is_none()) return nullptr;
  if (!nb::cast<bool>(tensor.attr("is_contiguous")()) ||
      nb::cast<size_t>(tensor.attr("itemsize")) != sizeof(Value))
    throw std::invalid_argument("the training kernels take contiguous tensors of fixed types");
  return reinterpret_cast<Value*>(nb::cast<uintptr_t>(tensor.attr("data_ptr")()));
}

// Reads a call's arguments in order, each as the type that is asked for. A struct is given as a
// tuple of its fields.
class Arguments {
 public:
  explicit Arguments(nb::handle tuple) : tuple_(nb::borrow<nb::tuple>(tuple)) {}

  template <class Value>
  Value next() {
    if (index_ == tuple_.size()) throw std::invalid_argument("too few arguments");
    const nb::handle given = tuple_[index_++];
    if constexpr (std::is_pointer_v<Value>) return memory<std::remove_pointer_t<Value>>(given);
    else if constexpr (std::is_arithmetic_v<Value>) return nb::cast<Value>(given);
    else return Arguments(given).fields(static_cast<Value*>(nullptr));
  }

 private:
  template <class Struct, class... Fields>
  Struct read() { return Struct{next<Fields>()...}; }

  using Floats = const float*;
  Pairs fields(Pairs*) { return read<Pairs, int, int, int, const int32_t*, const int32_t*>(); }
  Attention fields(Attention*) {
    return read<Attention, int, int, int, int, int, int, int, int, bool, float, const int64_t*,
                const int64_t*, Floats, Floats, Floats, float*>();
  }
  AttentionGradients fields(AttentionGradients*) {
    return read<AttentionGradients, Floats, Floats, float*, float*, float*, int>();
  }

  nb::tuple tuple_;
  size_t index_ = 0;
};

template <class... Parameters>
void define(nb::module_& module, const char* name, void (*function)(Parameters...)) {
  module.def(name, [function](nb::args given) {
    Arguments arguments(given);
    // Braces evaluate from left to right.
    std::apply(function, std::tuple<std::decay_t<Parameters>...>{
                             arguments.next<std::decay_t<Parameters>>()...});
  });
}

}  // namespace
}  // namespace sut::training

#define SUT_MODULE(name) NB_MODULE(name, module)

SUT_MODULE(SUT_MODULE_NAME) {
  using namespace sut::training;
  define(module, "project", project);
  define(module, "weight_gradients", weight_gradients);
  define(module, "share_gradients", share_gradients);
  define(module, "route", route);
  define(module, "route_gradient", route_gradient);
  define(module, "normalise", normalise);
  define(module, "normalise_gradients", normalise_gradients);
  define(module, "activate", activate);
  define(module, "attend", attend);
  define(module, "attend_gradients", attend_gradients);
}
