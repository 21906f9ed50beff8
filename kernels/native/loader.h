// Reads a spec, and the weights and buffers that it names, from Python. Part of bindings.cpp.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <string>

#include "model.h"
#include "preview.h"

namespace nb = nanobind;

namespace sut {

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

class Loader {
 public:
  // `find(name)` gives a numpy array, or None. Arrays that stay in use are added to `kept`.
  // `format_of(name)` gives the `Format` for a matrix.
  Loader(nb::callable find, nb::callable format_of, nb::list kept, Arena& arena, Compute& compute)
      : find_(find), format_of_(format_of), kept_(kept), arena_(arena), compute_(compute) {}

  Matrices matrices(const std::string& name) const {
    const nb::object found = find_(name + ".weight");
    if (found.is_none()) return {};
    const auto w = nb::cast<nb::ndarray<nb::ro, nb::ndim<3>, nb::device::cpu>>(found, false);
    StridedWeights strided;
    strided.data = w.data();
    strided.type = source_type(w.dtype());
    for (int axis = 0; axis < 3; ++axis) strided.strides[axis] = w.stride(axis);
    strided.experts = int(w.shape(0));
    strided.inputs = int(w.shape(1));
    strided.outputs = int(w.shape(2));
    const Packing packing{arena_, compute_.pool, compute_.ops, nb::cast<Format>(format_of_(name))};
    const float* bias = pointer<const float>(name + ".bias");
    const nb::gil_scoped_release no_gil;  // another thread may be serving another model
    return {strided, bias, packing};
  }

  TokenTable token_table(nb::handle model) const {
    const int size = get<int>(model.attr("decoder"), "vocab_size");
    const Grid<const int8_t> levels = copied<int8_t>("table.levels");
    const TokenRows rows{levels.data, pointer<const float>("table.scales"),
                         pointer<const float>("table.bias"), levels.columns};
    return {rows, pointer<const float>("table.mean"), pointer<const float>("table.deviation"), size,
            get<int>(model.attr("decoder"), "width")};
  }

  PreviewWeights preview(int shortlist) const {
    const Grid<const uint8_t> signs = copied<uint8_t>("preview.signs");
    return {matrices("preview.basis"),
            matrices("preview.principal"),
            {signs.data, pointer<const float>("preview.sizes"), signs.columns / kSignBlock * 8},
            *pointer<const float>("preview.sign_error"),
            shortlist};
  }

  StackWeights stack(const std::string& name, nb::handle model) const {
    const nb::object spec = model.attr(name.c_str()), block = spec.attr("block");
    StackWeights w;
    w.width = get<int>(spec, "width");
    w.loops = get<int>(spec, "loops");
    w.max_positions = get<int>(spec, "max_positions");
    w.causal = name == "decoder";
    w.exits = get<bool>(spec, "exits");
    w.embedding_scale = get<float>(spec, "embedding_scale");
    if (!find_(name + ".embedding").is_none()) w.embedding = stored_rows(name + ".embedding");
    w.positions = pointer<const float>(name + ".positions");
    w.rope = pointer<const float>(name + ".rope");
    w.score_bias = pointer<const float>(name + ".position_bias");
    w.gate = scorer(name + ".gate", Activation::kGelu);
    w.gate_norm = norm(name + ".gate_norm", block);
    w.final_norm = norm(name + ".final_norm", block);
    w.layers.resize(get<int>(spec, "layers"));
    for (size_t layer = 0; layer < w.layers.size(); ++layer) {
      const std::string prefix = name + ".layers." + std::to_string(layer) + ".";
      if (get<bool>(spec, "exits_layers"))
        w.gates.push_back(scorer(name + ".gates." + std::to_string(layer), Activation::kNone));
      for (const auto [kind, part] : get<nb::dict>(block, "sublayers")) {
        w.layers[layer].push_back(sublayer(prefix, nb::cast<std::string>(kind), part, block));
        w.layers[layer].back().entries = stored_rows("state." + name + ".cache.entries", layer);
      }
    }
    return w;
  }

  StackState state(const std::string& stack) const {
    const std::string rows = "state." + stack + ".rows.", cache = "state." + stack + ".cache.";
    StackState s;
    s.status = pointer<int32_t>(rows + "status");
    s.token = pointer<int32_t>(rows + "token");
    s.position = pointer<int32_t>(rows + "position");
    s.seq_slot = pointer<int32_t>(rows + "seq_slot");
    s.loop = pointer<int32_t>(rows + "loop");
    s.max_loops = pointer<int32_t>(rows + "max_loops");
    s.source_length = pointer<int32_t>(rows + "source_length");
    s.last_position = pointer<int32_t>(rows + "last_position");
    s.log_floor = pointer<float>(rows + "log_floor");
    s.log_remaining = pointer<float>(rows + "log_remaining");
    s.raw = grid<float>(rows + "raw");
    s.settled = grid<float>(rows + "settled");
    s.mixture = grid<float>(rows + "mixture");
    s.kv_slots = grid<int32_t>(cache + "kv_slots");
    s.slot_loops = pointer<int32_t>(cache + "loops");
    s.source_entries = grid<int32_t>("state.source_entries");
    s.assignments = grid<int64_t>("state." + stack + ".assignments");
    s.tracing = pointer<int32_t>("state." + stack + ".trace.on");
    s.traced_halts = grid<float>("state." + stack + ".trace.halts");
    s.traced_experts = grid<int32_t>("state." + stack + ".trace.experts");
    return s;
  }

  Searches searches() const {
    const std::string name = "state.searches.";
    Searches s;
    s.prompt_length = pointer<int32_t>(name + "prompt_length");
    s.min_position = pointer<int32_t>(name + "min_position");
    s.forced = pointer<int32_t>(name + "forced");
    s.candidates = pointer<int32_t>(name + "candidates");
    s.masked = pointer<int32_t>(name + "masked");
    s.bias_count = pointer<int32_t>(name + "bias_count");
    s.previewed = pointer<int32_t>(name + "previewed");
    s.leniency = pointer<float>(name + "leniency");
    s.top_k = pointer<int32_t>(name + "top_k");
    s.temperature = pointer<float>(name + "temperature");
    s.top_p = pointer<float>(name + "top_p");
    s.repetition_penalty = pointer<float>(name + "repetition_penalty");
    s.presence_penalty = pointer<float>(name + "presence_penalty");
    s.frequency_penalty = pointer<float>(name + "frequency_penalty");
    s.uniforms = grid<float>(name + "uniforms");
    s.tokens = grid<int32_t>(name + "tokens");
    s.bias_tokens = grid<int32_t>(name + "bias_tokens");
    s.biases = grid<float>(name + "biases");
    s.masks = grid<int32_t>(name + "masks");
    return s;
  }

  SampledTokens sampled() const {
    SampledTokens s;
    s.count = pointer<int32_t>("state.sampled.count");
    s.records = grid<int32_t>("state.sampled.records");
    s.candidates = pointer<int32_t>("state.sampled.candidates");
    return s;
  }

  static SpecialTokens special_tokens(nb::handle model) {
    SpecialTokens s;
    const nb::object tokens = model.attr("special_tokens");
    s.ends = get<std::vector<int>>(tokens, "ends");
    s.pad = tokens.attr("pad").is_none() ? -1 : get<int>(tokens, "pad");
    return s;
  }

 private:
  // numpy has no bfloat16, so that comes as its bits.
  static SourceType source_type(nb::dlpack::dtype dtype) {
    if (dtype == nb::dtype<uint16_t>()) return SourceType::kBfloat16;
    return dtype.bits == 16 ? SourceType::kFloat16 : SourceType::kFloat32;
  }

  template <class T>
  static T get(nb::handle spec, const char* field) {
    return nb::cast<T>(spec.attr(field));
  }

  Sublayer sublayer(const std::string& prefix, const std::string& kind, nb::handle spec,
                    nb::handle block) const {
    static const std::map<std::string, Activation> kActivations{
        {"gelu", Activation::kGelu},
        {"gelu_tanh", Activation::kGeluTanh},
        {"relu", Activation::kRelu},
        {"swish", Activation::kSwish}};
    const std::string name = prefix + kind;
    Sublayer s;
    const bool pre_norm = get<std::string>(block.attr("norm"), "placement") != "post";
    (pre_norm ? s.before : s.after) = norm(name + ".norm", block);
    s.on_output = norm(name + ".output_norm", block);
    s.router = scorer(name + ".router", Activation::kTanh);
    if (s.routed()) {
      s.top_k = get<int>(spec.attr("routing"), "top_k");
      s.normalised = get<bool>(spec.attr("routing"), "normalised");
    }
    if (kind == "feed_forward") {
      s.kind = Sublayer::kFeedForward;
      s.in = matrices(name + "." + get<std::string>(spec, "activated_projection"));
      s.up_proj = matrices(name + ".up_proj");
      s.out = matrices(name + ".down");
      s.activation = kActivations.at(get<std::string>(spec, "activation"));
      s.shares_input = get<bool>(block, "parallel");
      return s;
    }
    s.kind = kind == "self_attention" ? Sublayer::kSelfAttention : Sublayer::kCrossAttention;
    s.key_value = matrices(name + ".key_value");
    s.in = matrices(name + ".query");
    s.out = matrices(name + ".output");
    s.heads = get<int>(spec, "heads");
    s.head_width = get<int>(spec, "head_width");
    s.group = get<int>(spec, "group");
    s.query_norm = norm(name + ".query_norm", block);
    s.key_norm = norm(name + ".key_norm", block);
    s.scale = get<float>(spec, "scale");
    s.relative = pointer<const float>(name + ".relative");
    s.shaping = pointer<const float>(name + ".shaping");
    s.skip = get<bool>(spec, "skip");
    return s;
  }

  Norm norm(const std::string& name, nb::handle block) const {
    Norm n;
    n.weight = pointer<const float>(name + ".weight");
    n.bias = pointer<const float>(name + ".bias");
    n.epsilon = get<float>(block.attr("norm"), "epsilon");
    return n;
  }

  Scorer scorer(const std::string& name, Activation activation) const {
    return {matrices(name + ".hidden"), matrices(name + ".scores"), activation};
  }

  template <class A>
  A keep(const std::string& name) const {
    const nb::object found = find_(name);
    if (found.is_none()) return {};
    nb::list(kept_).append(found);
    return nb::cast<A>(found, /*convert=*/false);
  }

  template <class T>
  T* pointer(const std::string& name) const {
    return keep<Array<T>>(name).data();
  }

  // Any further axes are part of the columns.
  template <class T>
  Grid<T> grid(const std::string& name) const {
    const auto array = keep<Array<T>>(name);
    return {array.data(), int(array.shape(0)), int(array.size() / array.shape(0))};
  }

  // A copy among the packed weights, where it is aligned and has huge pages.
  template <class T>
  Grid<const T> copied(const std::string& name) const {
    const auto array = nb::cast<Array<const T>>(find_(name), /*convert=*/false);
    T* copy = reinterpret_cast<T*>(arena_.take(array.nbytes()));
    std::copy_n(array.data(), array.size(), copy);
    return {copy, int(array.shape(0)), int(array.shape(1))};
  }

  // The array is [rows][width], or [layers][rows][width].
  StoredRows stored_rows(const std::string& name, size_t layer = 0) const {
    const auto array = keep<nb::ndarray<nb::c_contig, nb::device::cpu>>(name);
    StoredRows rows;
    rows.data = static_cast<char*>(array.data()) + layer * (array.nbytes() / array.shape(0));
    rows.storage = array.itemsize() == 1   ? Storage::kBlocks
                   : array.itemsize() == 2 ? Storage::kFloat16
                                           : Storage::kFloat32;
    rows.row_bytes = array.shape(array.ndim() - 1) * array.itemsize();
    rows.width = int(rows.row_bytes * kBlockValues / stored_bytes(rows.storage, kBlockValues));
    return rows;
  }

  nb::callable find_, format_of_;
  nb::list kept_;
  Arena& arena_;
  Compute& compute_;
};

}  // namespace sut
