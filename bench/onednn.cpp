#include "onednn.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <oneapi/dnnl/dnnl.hpp>
#include <stdexcept>
#include <vector>

#include "workload/reference.hpp"

namespace bench::onednn {
namespace {

using dnnl::memory;
using dnnl::prop_kind;
using workload::Case;
using workload::Op;

const dnnl::engine& engine() {
  static const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);
  return kEngine;
}

const dnnl::stream& stream() {
  static const dnnl::stream kStream(engine());
  return kStream;
}

memory::desc data_of(const Case& problem) {
  auto type = memory::data_type::f32;
  if (problem.dtype == rowjit::DType::f16) type = memory::data_type::f16;
  if (problem.dtype == rowjit::DType::bf16) type = memory::data_type::bf16;
  if (problem.inner == 1) return {{problem.rows, problem.cols}, type, memory::format_tag::ab};
  return {{problem.rows, problem.cols, problem.inner}, type, memory::format_tag::abc};
}

memory::desc vector_of(std::int64_t size) {
  return {{size}, memory::data_type::f32, memory::format_tag::a};
}

dnnl::primitive_desc describe_norm(const Case& problem, const dnnl::primitive_attr& attributes) {
  using Flags = dnnl::normalization_flags;
  Flags flags = Flags::use_scale | Flags::use_shift;
  if (problem.op == Op::rms_norm || problem.op == Op::rms_norm_backward) {
#if DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR >= 309
    flags = Flags::use_scale | Flags::rms_norm;
#else
    throw dnnl::error(dnnl_unimplemented, "RMS norm came in oneDNN 3.9");
#endif
  }
  const memory::desc data = data_of(problem);
  const memory::desc stats = vector_of(problem.rows);
  const auto eps = static_cast<float>(workload::kEps);
  const auto forward = [&](prop_kind kind) {
    return dnnl::layer_normalization_forward::primitive_desc(engine(), kind, data, data, stats, eps,
                                                             flags, attributes);
  };
  if (!is_backward(problem.op)) return forward(prop_kind::forward_inference);
  return dnnl::layer_normalization_backward::primitive_desc(
      engine(), prop_kind::backward, data, data, data, stats, eps, flags,
      forward(prop_kind::forward_training), attributes);
}

dnnl::primitive_desc describe_softmax(const Case& problem, const dnnl::primitive_attr& attributes) {
  const bool log = problem.op == Op::log_softmax || problem.op == Op::log_softmax_backward;
  const auto algorithm = log ? dnnl::algorithm::softmax_log : dnnl::algorithm::softmax_accurate;
  const memory::desc data = data_of(problem);
  const auto forward = [&](prop_kind kind) {
    return dnnl::softmax_forward::primitive_desc(engine(), kind, algorithm, data, data, 1,
                                                 attributes);
  };
  if (!is_backward(problem.op)) return forward(prop_kind::forward_inference);
  return dnnl::softmax_backward::primitive_desc(engine(), algorithm, data, data, data, 1,
                                                forward(prop_kind::forward_training), attributes);
}

/// Runs through the C API, because the C++ one builds its argument list anew in every call.
class Execution {
 public:
  explicit Execution(const dnnl::primitive_desc& description) : primitive_(description) {
    if (description.scratchpad_desc().get_size() != 0) {
      add(DNNL_ARG_SCRATCHPAD, memory(description.scratchpad_desc(), engine()));
    }
  }

  void add(int role, const memory::desc& layout, const workload::Array& array) {
    add(role, memory(layout, engine(), array.data()));
  }

  void operator()() const {
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive_.get(), stream().get(),
                               static_cast<int>(arguments_.size()), arguments_.data()),
        "oneDNN could not execute a primitive");
  }

 private:
  void add(int role, const memory& object) {
    memories_.push_back(object);
    arguments_.push_back({role, object.get()});
  }

  dnnl::primitive primitive_;
  std::vector<memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

struct Layouts {
  memory::desc data;
  memory::desc per_col;
  memory::desc per_row;
};

void add_arguments(Execution& execution, Op op, const workload::Workload& work,
                   const Layouts& layouts) {
  const auto& [data, per_col, per_row] = layouts;
  execution.add(is_backward(op) && !is_norm(op) ? DNNL_ARG_DST : DNNL_ARG_SRC, data, work.x);
  execution.add(is_backward(op) ? DNNL_ARG_DIFF_SRC : DNNL_ARG_DST, data, work.result);
  if (is_backward(op)) execution.add(DNNL_ARG_DIFF_DST, data, work.dy);
  if (!is_norm(op)) return;

  execution.add(DNNL_ARG_SCALE, per_col, work.weight);
  if (op == Op::layer_norm) execution.add(DNNL_ARG_SHIFT, per_col, work.bias);
  if (is_backward(op)) {
    execution.add(DNNL_ARG_VARIANCE, per_row, work.variance);
    execution.add(DNNL_ARG_DIFF_SCALE, per_col, work.dweight);
  }
  if (op == Op::layer_norm_backward) {
    execution.add(DNNL_ARG_MEAN, per_row, work.mean);
    execution.add(DNNL_ARG_DIFF_SHIFT, per_col, work.dbias);
  }
}

template <class Describe>
std::optional<Primitive> make_primitive(const Describe& describe, Op op,
                                        const workload::Workload& work, const Layouts& layouts) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  try {
    const dnnl::primitive_desc description = describe(attributes);
    Execution execution(description);
    add_arguments(execution, op, work, layouts);
    return Primitive{std::move(execution), description.impl_info_str()};
  } catch (const dnnl::error& error) {
    if (error.status != dnnl_unimplemented) throw;
    return std::nullopt;
  }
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

std::optional<Primitive> make(const Case& problem, const workload::Workload& work) {
  if (problem.half_weights) return std::nullopt;
  const auto describe = [&](const dnnl::primitive_attr& attributes) {
    return is_norm(problem.op) ? describe_norm(problem, attributes)
                               : describe_softmax(problem, attributes);
  };
  return make_primitive(describe, problem.op, work,
                        {data_of(problem), vector_of(problem.cols), vector_of(problem.rows)});
}

std::optional<Primitive> make([[maybe_unused]] const workload::FamilyWorkload& work) {
#if DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR >= 303
  using Tag = memory::format_tag;
  using workload::kGroups;
  const workload::FamilyCase& problem = work.problem;
  const Op op = work.plain->problem.op;
  const memory::desc data({problem.rows, problem.k, problem.cols}, memory::data_type::f32,
                          problem.with == workload::With::channels_last ? Tag::acb : Tag::abc);
  const auto describe = [&](const dnnl::primitive_attr& attributes) -> dnnl::primitive_desc {
    const auto flags = dnnl::normalization_flags::use_scale | dnnl::normalization_flags::use_shift;
    const auto eps = static_cast<float>(workload::kEps);
    const auto forward = [&](prop_kind kind) {
      return dnnl::group_normalization_forward::primitive_desc(engine(), kind, data, data, kGroups,
                                                               eps, flags, attributes);
    };
    if (!is_backward(op)) return forward(prop_kind::forward_inference);
    return dnnl::group_normalization_backward::primitive_desc(
        engine(), prop_kind::backward, data, data, data, kGroups, eps, flags,
        forward(prop_kind::forward_training), attributes);
  };
  const memory::desc stats({problem.rows, kGroups}, memory::data_type::f32, Tag::ab);
  return make_primitive(describe, op, *work.plain, {data, vector_of(problem.k), stats});
#else
  return std::nullopt;
#endif
}

}  // namespace bench::onednn
