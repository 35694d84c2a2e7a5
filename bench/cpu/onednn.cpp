#include "bench/cpu/onednn.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <stdexcept>
#include <vector>

#define ONEDNN_VERSION (DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR)

namespace bench::onednn {
namespace {

using dnnl::memory;
using dnnl::prop_kind;
using rowjit::DType;
using rowjit::Tensor;
using Flags = dnnl::normalization_flags;

const dnnl::engine& engine() {
  static const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);
  return kEngine;
}

const dnnl::stream& stream() {
  static const dnnl::stream kStream(engine());
  return kStream;
}

memory::desc layout_of(const Tensor& tensor) {
  using Tag = memory::format_tag;
  const memory::dims shape(tensor.shape().begin(), tensor.shape().end());
  auto type = memory::data_type::f32;
  if (tensor.dtype() == DType::f16) type = memory::data_type::f16;
  if (tensor.dtype() == DType::bf16) type = memory::data_type::bf16;
  if (tensor.rank() == 3) return {shape, type, tensor.strides()[2] == 1 ? Tag::abc : Tag::acb};
  return {shape, type, tensor.rank() == 1 ? Tag::a : Tag::ab};
}

/// What a primitive is described by.
struct Request {
  memory::desc data;
  bool is_backward;
  float eps;
  std::int64_t groups;
  dnnl::primitive_attr attributes = {};
};

template <Flags kFlags>
dnnl::primitive_desc describe_norm(const Request& request) {
  const memory::desc& data = request.data;
  const memory::desc stats({data.get_dims()[0]}, memory::data_type::f32, memory::format_tag::a);
  const Flags flags = Flags::use_scale | kFlags;
  const auto forward = [&](prop_kind kind) {
    return dnnl::layer_normalization_forward::primitive_desc(
        engine(), kind, data, data, stats, request.eps, flags, request.attributes);
  };
  if (!request.is_backward) return forward(prop_kind::forward_inference);
  return dnnl::layer_normalization_backward::primitive_desc(
      engine(), prop_kind::backward, data, data, data, stats, request.eps, flags,
      forward(prop_kind::forward_training), request.attributes);
}

#if ONEDNN_VERSION >= 303
dnnl::primitive_desc describe_groups(const Request& request) {
  const memory::desc& data = request.data;
  const Flags flags = Flags::use_scale | Flags::use_shift;
  const auto forward = [&](prop_kind kind) {
    return dnnl::group_normalization_forward::primitive_desc(
        engine(), kind, data, data, request.groups, request.eps, flags, request.attributes);
  };
  if (!request.is_backward) return forward(prop_kind::forward_inference);
  return dnnl::group_normalization_backward::primitive_desc(
      engine(), prop_kind::backward, data, data, data, request.groups, request.eps, flags,
      forward(prop_kind::forward_training), request.attributes);
}
#endif

template <dnnl::algorithm kAlgorithm>
dnnl::primitive_desc describe_softmax(const Request& request) {
  const memory::desc& data = request.data;
  const auto forward = [&](prop_kind kind) {
    return dnnl::softmax_forward::primitive_desc(engine(), kind, kAlgorithm, data, data, 1,
                                                 request.attributes);
  };
  if (!request.is_backward) return forward(prop_kind::forward_inference);
  return dnnl::softmax_backward::primitive_desc(engine(), kAlgorithm, data, data, data, 1,
                                                forward(prop_kind::forward_training),
                                                request.attributes);
}

const std::map<std::string_view, dnnl::primitive_desc (*)(const Request&)> kOps = {
    {"layer_norm", describe_norm<Flags::use_shift>},
    {"layer_norm_backward", describe_norm<Flags::use_shift>},
#if ONEDNN_VERSION >= 309
    // Its backward subtracts the mean of the gradient, as that of layer norm does, and so is wrong.
    {"rms_norm", describe_norm<Flags::rms_norm>},
    {"rms_norm_backward", describe_norm<Flags::rms_norm>},
#endif
#if ONEDNN_VERSION >= 303
    {"group_norm", describe_groups},
    {"group_norm_backward", describe_groups},
#endif
    {"softmax", describe_softmax<dnnl::algorithm::softmax_accurate>},
    {"softmax_backward", describe_softmax<dnnl::algorithm::softmax_accurate>},
    {"log_softmax", describe_softmax<dnnl::algorithm::softmax_log>},
    {"log_softmax_backward", describe_softmax<dnnl::algorithm::softmax_log>},
};

const std::map<std::string_view, int> kRoles = {
    {"x", DNNL_ARG_SRC},        {"y", DNNL_ARG_DST},
    {"dy", DNNL_ARG_DIFF_DST},  {"dx", DNNL_ARG_DIFF_SRC},
    {"weight", DNNL_ARG_SCALE}, {"dweight", DNNL_ARG_DIFF_SCALE},
    {"bias", DNNL_ARG_SHIFT},   {"dbias", DNNL_ARG_DIFF_SHIFT},
    {"mean", DNNL_ARG_MEAN},    {"rstd", DNNL_ARG_VARIANCE},
};

/// It takes weights only in f32, and has no bias, mask or scale in a softmax.
bool has_counterpart(const cases::Call& call, const Tensor& data) {
  const bool is_norm = call.tensors.contains("weight"), is_backward = call.tensors.contains("dy");
  const int rank = call.options.contains("groups") ? 3 : is_norm ? 2 : data.rank();
  for (const auto& [name, tensor] : call.tensors) {
    const bool is_data = name == "x" || name == "y" || name == "dx" || name == "dy";
    if (!kRoles.contains(name) || !(is_data || (is_norm && tensor.dtype() == DType::f32)))
      return false;
    if (!is_backward && (name == "mean" || name == "rstd")) return false;
  }
  for (const auto& [name, value] : call.options) {
    if (name != "eps" && name != "groups" && !(name == "axis" && value.integer == 1)) return false;
  }
  return data.dtype() != DType::f64 && data.rank() == rank && rank >= 2 && rank <= 3;
}

/// Runs through the C API, because the C++ one builds its argument list anew in every call.
class Execution {
 public:
  explicit Execution(const dnnl::primitive_desc& description) : primitive_(description) {
    if (description.scratchpad_desc().get_size() != 0) {
      add(DNNL_ARG_SCRATCHPAD, memory(description.scratchpad_desc(), engine()));
    }
  }

  void add(int role, const memory& object) {
    memories_.push_back(object);
    arguments_.push_back({role, object.get()});
  }

  void place(std::string_view name, void* address) const {
    const auto found = std::ranges::find(arguments_, kRoles.at(name), &dnnl_exec_arg_t::arg);
    memories_.at(found - arguments_.begin()).set_data_handle(address);
  }

  void operator()() const {
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive_.get(), stream().get(),
                               static_cast<int>(arguments_.size()), arguments_.data()),
        "oneDNN could not execute a primitive");
  }

 private:
  dnnl::primitive primitive_;
  std::vector<memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

/// oneDNN saves the variance in place of rstd.
memory statistic_of(const Tensor& tensor, bool is_rstd, float eps) {
  memory::dims shape = {tensor.shape()[0]};
  if (tensor.shape()[1] > 1) shape.push_back(tensor.shape()[1]);
  const memory::desc layout(shape, memory::data_type::f32,
                            shape.size() == 1 ? memory::format_tag::a : memory::format_tag::ab);
  if (!is_rstd) return {layout, engine(), tensor.data()};
  memory variance(layout, engine());
  auto* next = static_cast<float*>(variance.get_data_handle());
  for (const double rstd : cases::read(tensor))
    *next++ = static_cast<float>(1 / (rstd * rstd) - eps);
  return variance;
}

}  // namespace

std::string version() {
  const dnnl::version_t* const loaded = dnnl::version();
  return fmt::format("{}.{}.{}", loaded->major, loaded->minor, loaded->patch);
}

// Looked up, not linked: it must be the OpenMP runtime that oneDNN brought, not the compiler's.
void set_threads(int count) {
  void* const setter = dlsym(RTLD_DEFAULT, "omp_set_num_threads");
  if (dnnl::version()->cpu_runtime != DNNL_RUNTIME_OMP || setter == nullptr) {
    throw std::runtime_error("expected a oneDNN built with OpenMP, whose threads can be set");
  }
  reinterpret_cast<void (*)(int)>(setter)(count);
}

void clear_cache() {
  const int capacity = dnnl::get_primitive_cache_capacity();
  dnnl::set_primitive_cache_capacity(0);
  dnnl::set_primitive_cache_capacity(capacity);
}

std::optional<Primitive> make(const cases::Call& call) {
  if (!kOps.contains(call.op)) return std::nullopt;
  const Tensor& data = call.tensors[call.tensors.contains("x") ? "x" : "y"];
  if (!has_counterpart(call, data)) return std::nullopt;
  Request request = {layout_of(data), call.tensors.contains("dy"),
                     static_cast<float>(call.options.get("eps", 1e-5).number),
                     call.options.get("groups").integer};
  request.attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  try {
    const dnnl::primitive_desc description = kOps.at(call.op)(request);
    Execution execution(description);
    for (const auto& [name, tensor] : call.tensors) {
      execution.add(kRoles.at(name), name == "mean" || name == "rstd"
                                         ? statistic_of(tensor, name == "rstd", request.eps)
                                         : memory(layout_of(tensor), engine(), tensor.data()));
    }
    return Primitive{execution, description.impl_info_str(),
                     std::bind_front(&Execution::place, execution)};
  } catch (const dnnl::error& error) {
    if (error.status != dnnl_unimplemented) throw;
    return std::nullopt;
  }
}

}  // namespace bench::onednn
