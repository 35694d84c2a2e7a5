#include <algorithm>

#include "tests/support/check.hpp"
#include "tests/support/process_state.hpp"

namespace rowjit::test {
namespace {

struct Reading {
  Config config;
  std::string warnings;
};

Reading read_settings(const ScopedSettings::Variables& variables) {
  const ScopedSettings settings(variables);
  Reading reading;
  reading.warnings = standard_error_of([&] { reading.config = Config::from_environment(); });
  return reading;
}

Config config_from(const ScopedSettings::Variables& variables) {
  const Reading reading = read_settings(variables);
  CHECK(reading.warnings.empty());
  return reading.config;
}

void check_is_default(const Config& config) {
  const Config defaults;
  CHECK(config.jit == defaults.jit);
  CHECK(config.max_isa == defaults.max_isa);
  CHECK(config.specialize == defaults.specialize);
  CHECK(config.cache_capacity == defaults.cache_capacity);
  CHECK(config.cache_bytes == defaults.cache_bytes);
  CHECK(config.num_threads == defaults.num_threads);
  CHECK(config.verbose == defaults.verbose);
}

TEST_CASE("without variables the settings are the defaults", "[runtime][settings]") {
  check_is_default(config_from({}));
}

TEST_CASE("each variable sets its field", "[runtime][settings]") {
  const Config config = config_from({{"ROWJIT_JIT", "off"},
                                     {"ROWJIT_MAX_ISA", "avx2"},
                                     {"ROWJIT_SPECIALIZE", "always"},
                                     {"ROWJIT_CACHE_CAPACITY", "0"},
                                     {"ROWJIT_CACHE_BYTES", "3M"},
                                     {"ROWJIT_NUM_THREADS", "5"},
                                     {"ROWJIT_VERBOSE", "2"}});
  CHECK(config.jit == Jit::off);
  CHECK(config.max_isa == Isa::avx2);
  CHECK(config.specialize == Specialize::always);
  CHECK(config.cache_capacity == 0);
  CHECK(config.cache_bytes == std::size_t{3} << 20);
  CHECK(config.num_threads == 5);
  CHECK(config.verbose == 2);
}

TEST_CASE("values ignore case, and booleans have three spellings", "[runtime][settings]") {
  for (const char* on : {"1", "on", "TRUE"})
    CHECK(config_from({{"ROWJIT_JIT", on}}).jit == Jit::on);
  for (const char* off : {"0", "Off", "false"})
    CHECK(config_from({{"ROWJIT_JIT", off}}).jit == Jit::off);
  CHECK(config_from({{"ROWJIT_MAX_ISA", "Portable"}}).max_isa == Isa::portable);
  CHECK(config_from({{"ROWJIT_MAX_ISA", "AVX512"}}).max_isa == Isa::avx512);
  CHECK(config_from({{"ROWJIT_SPECIALIZE", "NEVER"}}).specialize == Specialize::never);
  CHECK(config_from({{"ROWJIT_SPECIALIZE", "Auto"}}).specialize == Specialize::automatic);
  CHECK(config_from({{"ROWJIT_CACHE_BYTES", "1g"}}).cache_bytes == std::size_t{1} << 30);
  CHECK(config_from({{"ROWJIT_CACHE_BYTES", "4096"}}).cache_bytes == 4096);
}

TEST_CASE("a bad value or an unknown name gives one warning and changes nothing",
          "[runtime][settings]") {
  struct Mistake {
    const char* name;
    const char* value;
    const char* hint;
  };
  for (const auto& [name, value, hint] : {
           Mistake{"ROWJIT_MAX_ISA", "sse2", "avx512"},
           {"ROWJIT_SPECIALIZE", "sometimes", "always"},
           {"ROWJIT_CACHE_CAPACITY", "-1", "-1"},
           {"ROWJIT_CACHE_CAPACITY", "99999999999999999999", "99999999999999999999"},
           {"ROWJIT_CACHE_BYTES", "99999999999G", "99999999999G"},
           {"ROWJIT_NUM_THREADS", "4x", "4x"},
           {"ROWJIT_NUM_THREADS", "4294967297", "4294967297"},
           {"ROWJIT_VERBOSE", "loud", "loud"},
           {"ROWJIT_THREADS", "4", "ROWJIT_NUM_THREADS"},
       }) {
    const Reading reading = read_settings({{name, value}});
    INFO(name << '=' << value << " warns: " << reading.warnings);
    CHECK(std::ranges::count(reading.warnings, '\n') == 1);
    CHECK(contains(reading.warnings, name));
    CHECK(contains(reading.warnings, hint));
    check_is_default(reading.config);
  }
}

TEST_CASE("a bad ROWJIT_JIT is an error", "[runtime][settings]") {
  const std::string message =
      error_of([] { read_settings({{"ROWJIT_JIT", "maybe"}}); }, ErrorCode::invalid_setting);
  CAPTURE(message);
  for (const char* part : {"ROWJIT_JIT", "off", "maybe"}) CHECK(contains(message, part));
}

TEST_CASE("a context made from a Config ignores the environment", "[runtime][settings]") {
  const ScopedSettings settings({{"ROWJIT_JIT", "off"}, {"ROWJIT_CACHE_CAPACITY", "3"}});
  const Context context;
  CHECK(context.isa() == native_backends().back().isa);
  CHECK(context.config().cache_capacity == Config().cache_capacity);
}

TEST_CASE("verbosity 1 reports compiles and 2 reports every call", "[runtime][settings]") {
  FOR_EACH_NATIVE_JIT_BACKEND(backend) {
    const Operands operands(Problem("rms_norm", {3, 100}));
    for (const int verbose : {0, 1, 2}) {
      const Context context =
          backend.context({.specialize = Specialize::never, .verbose = verbose});
      const auto call = [&] { run(operands.call(), {.context = &context}); };
      const std::string first = standard_error_of(call);
      const std::string second = standard_error_of(call);
      CAPTURE(verbose, first, second);
      CHECK((verbose >= 1 ? contains(first, "rms_norm") : first.empty()));
      CHECK((verbose >= 2 ? contains(second, "rms_norm") : second.empty()));
    }
  }
}

}  // namespace
}  // namespace rowjit::test
