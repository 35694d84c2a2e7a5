#include "runtime/api/settings.hpp"

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <rowjit/error.hpp>

#include "base/format.hpp"
#include "base/home.hpp"
#include "base/words.hpp"
#include "runtime/call/names.hpp"

namespace rowjit::runtime {
namespace {

using Path = std::optional<std::string>;

constexpr std::array<std::string_view, 3> kIsaNames = {"portable", "avx2", "avx512"};
constexpr std::array<std::string_view, 3> kJitNames = {"on", "off", "cache-only"};
constexpr std::array<std::string_view, 3> kSpecializeNames = {"auto", "always", "never"};

std::optional<bool> parse_switch(std::string_view text) {
  if (text == "1" || text == "on" || text == "true") return true;
  if (text == "0" || text == "off" || text == "false") return false;
  return std::nullopt;
}

template <class Enum>
std::optional<Enum> parse_name(const std::array<std::string_view, 3>& names,
                               std::string_view text) {
  const auto* const found = std::ranges::find(names, text);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

std::optional<int> parse_up_to(std::string_view text, int max) {
  const std::optional<int> number = parse_number<int>(text);
  return number >= 0 && number <= max ? number : std::nullopt;
}

std::optional<Jit> parse_jit(std::string_view text) {
  const std::optional<bool> on = parse_switch(text);
  return on ? (*on ? Jit::on : Jit::off) : parse_name<Jit>(kJitNames, text);
}

std::optional<Specialize> parse_specialize(std::string_view text) {
  return parse_name<Specialize>(kSpecializeNames, text);
}

std::optional<int> parse_threads(std::string_view text) { return parse_up_to(text, kMaxThreads); }

std::optional<int> parse_verbose(std::string_view text) {
  const std::optional<bool> on = parse_switch(text);
  return on ? std::optional<int>(*on) : parse_up_to(text, 2);
}

std::optional<std::size_t> parse_bytes(std::string_view text) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  const std::optional<std::size_t> number = parse_number<std::size_t>(text.substr(0, digits));
  std::string_view unit = text.substr(digits);
  int shift = 0;
  if (const std::size_t power =
          unit.empty() ? std::string_view::npos : std::string_view("kmg").find(unit[0]);
      power != std::string_view::npos) {
    shift = 10 * static_cast<int>(power + 1);
    unit.remove_prefix(unit.substr(1) == "ib" ? 2 : 1);
  }
  if (!number || !(unit.empty() || unit == "b") ||
      *number > std::numeric_limits<std::size_t>::max() >> shift) {
    return std::nullopt;
  }
  return *number << shift;
}

/// None without a home folder.
std::optional<std::string> users_store() {
  for (const auto& [name, rest] : {std::pair{"XDG_CACHE_HOME", ""}, {"HOME", "/.cache"}}) {
    const std::string folder = folder_in_variable(name);
    if (folder.starts_with('/')) return formatted("{}{}/rowjit", folder, rest);
  }
  return std::nullopt;
}

/// A path or `off`. A setuid program takes no path from its caller.
std::optional<Path> parse_path(std::string_view text) {
  const std::optional<bool> on = parse_switch(lower_case(text));
  if (on == true || (!on && getauxval(AT_SECURE) != 0)) return std::nullopt;
  return std::make_optional(on ? Path() : Path(expand_home(text)));
}

std::string show(bool on) { return on ? "on" : "off"; }
std::string show(std::integral auto number) { return std::to_string(number); }
std::string show(const Path& path) { return path.value_or("off"); }
std::string show(Isa isa) { return std::string(name_of(isa)); }
std::string show(Jit jit) { return std::string(kJitNames[static_cast<std::size_t>(jit)]); }
std::string show(Specialize when) {
  return std::string(kSpecializeNames[static_cast<std::size_t>(when)]);
}

constexpr std::string_view kSize = "a size, such as 65536, 512K, 64M or 1G";

enum class Kind : std::uint8_t { kPlain, kPath, kMustBeRight };

struct Variable {
  std::string_view name;
  std::string_view allowed;
  // False if the value is bad. It comes in lower case, unless it is a path.
  bool (*read)(std::string_view text, Config& config);
  std::string (*show)(const Config& config);
  Kind kind = Kind::kPlain;
};

template <auto kField, auto kParse>
constexpr Variable setting(std::string_view name, std::string_view allowed,
                           Kind kind = Kind::kPlain) {
  const auto read = [](std::string_view text, Config& config) {
    const auto value = kParse(text);
    if (value) config.*kField = *value;
    return value.has_value();
  };
  return {name, allowed, read, [](const Config& config) { return show(config.*kField); }, kind};
}

constexpr std::array kVariables = {
    // A slip here could compile in a process where that is forbidden, so it is an error.
    setting<&Config::jit, parse_jit>("ROWJIT_JIT", "on, off or cache-only", Kind::kMustBeRight),
    setting<&Config::max_isa, parse_isa>("ROWJIT_MAX_ISA", "avx512, avx2 or portable"),
    setting<&Config::specialize, parse_specialize>("ROWJIT_SPECIALIZE", "auto, always or never"),
    setting<&Config::cache_capacity, parse_number<std::size_t>>("ROWJIT_CACHE_CAPACITY",
                                                                "a number of kernels, from 0"),
    setting<&Config::cache_bytes, parse_bytes>("ROWJIT_CACHE_BYTES", kSize),
    setting<&Config::cache_dir, parse_path>("ROWJIT_CACHE_DIR", "a folder or off", Kind::kPath),
    setting<&Config::disk_bytes, parse_bytes>("ROWJIT_DISK_BYTES", kSize),
    setting<&Config::record, parse_path>("ROWJIT_RECORD", "a file or off", Kind::kPath),
    setting<&Config::num_threads, parse_threads>("ROWJIT_NUM_THREADS",
                                                 "1 to 4096, or 0 for all CPUs"),
    setting<&Config::verbose, parse_verbose>("ROWJIT_VERBOSE", "0, 1 or 2"),
    setting<&Config::verify, parse_switch>("ROWJIT_VERIFY", "on or off"),
    setting<&Config::perf_map, parse_switch>("ROWJIT_PERF_MAP", "on or off"),
};

/// Gives the fault, if there is one and it is no error.
std::string read_variable(std::string_view name, std::string_view value, Config& config) {
  const auto* const variable = std::ranges::find(kVariables, name, &Variable::name);
  if (variable == kVariables.end()) {
    std::array<std::string_view, kVariables.size()> names;
    std::ranges::transform(kVariables, names.begin(), &Variable::name);
    return formatted("{}: expected one of {}{}", name, listed(names), suggestion(name, names));
  }
  const std::size_t start = value.find_first_not_of(" \t\r\n");
  if (start == std::string_view::npos) return {};  // Empty is the same as unset.
  const std::string_view text = value.substr(start, value.find_last_not_of(" \t\r\n") + 1 - start);
  try {
    if (variable->read(variable->kind == Kind::kPath ? std::string(text) : lower_case(text),
                       config))
      return {};
  } catch (const Error& error) {
    return formatted("{}: {}", name, error.what());
  }
  std::string fault = formatted("{}: expected {}, got '{}'", name, variable->allowed, text);
  if (variable->kind == Kind::kMustBeRight) throw Error(ErrorCode::invalid_setting, fault);
  return fault;
}

}  // namespace

std::string_view name_of(Isa isa) { return kIsaNames[static_cast<std::size_t>(isa)]; }

std::optional<Isa> parse_isa(std::string_view text) {
  return parse_name<Isa>(kIsaNames, lower_case(text));
}

std::vector<std::pair<std::string, std::string>> variables_of(const Config& config) {
  std::vector<std::pair<std::string, std::string>> lines;
  lines.reserve(kVariables.size());
  for (const Variable& variable : kVariables)
    lines.emplace_back(variable.name, variable.show(config));
  return lines;
}

bool environment_names_a_store() {
  constexpr const char* kName = "ROWJIT_CACHE_DIR";
  Config config;
  if (const char* const value = std::getenv(kName)) read_variable(kName, value, config);
  return config.cache_dir.has_value();
}

void check(const Config& config) {
  const auto require = [](std::string_view field, auto value, auto max) {
    if (static_cast<int>(value) >= 0 && value <= max) return;
    throw Error(ErrorCode::invalid_setting,
                formatted("Config: {}: expected 0 to {}, got {}", field, static_cast<int>(max),
                          static_cast<int>(value)));
  };
  require("jit", config.jit, Jit::cache_only);
  require("max_isa", config.max_isa, Isa::avx512);
  require("specialize", config.specialize, Specialize::never);
  require("num_threads", config.num_threads, kMaxThreads);
  require("verbose", config.verbose, 2);
  if (config.cache_dir != "" && config.record != "") return;
  throw Error(ErrorCode::invalid_setting,
              formatted("Config: {}: expected a path or std::nullopt, got an empty string",
                        config.record == "" ? "record" : "cache_dir"));
}

void log(const std::string& line) { std::fputs(("rowjit: " + line + "\n").c_str(), stderr); }

}  // namespace rowjit::runtime

namespace rowjit {

Config Config::from_environment() {
  Config config = {.cache_dir = runtime::users_store()};
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (!text.starts_with("ROWJIT_") || equals == std::string_view::npos) continue;
    const std::string fault =
        runtime::read_variable(text.substr(0, equals), text.substr(equals + 1), config);
    if (!fault.empty()) runtime::log("warning: ignoring " + fault);
  }
  return config;
}

}  // namespace rowjit
