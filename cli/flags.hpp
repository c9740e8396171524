#pragma once

#include <CLI/CLI.hpp>

#include <string>

#include "builder/generate/options.hpp"
#include "cli/commands.hpp"
#include "support/text.hpp"

// The flags that several subcommands take.

namespace opforge::internal {

inline void add_json_flag(CLI::App& command, Invocation& invocation) {
  command.add_flag("--json", invocation.json, "Print JSON, and nothing else, on stdout");
}

/// Repeats add up to one list.
inline void add_arch_flag(CLI::App& command, std::string& list, const std::string& help) {
  command.add_option("--arch", list, help + ", as in '8.0 9.0+PTX'")
      ->type_name("LIST")
      ->multi_option_policy(CLI::MultiOptionPolicy::Join);
}

/// A flag that takes one value each time it is given, and leaves the next word alone. Values are
/// added in the order of the command line, each after `prefix`.
inline void add_repeated_flag(CLI::App& command, const std::string& name, Strings& values,
                              const std::string& value_name, const std::string& help,
                              const std::string& prefix = "") {
  command.add_option(name)
      ->description(help)
      ->type_name(value_name)
      ->type_size(1)
      ->expected(1)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->trigger_on_parse()
      ->each([&values, prefix](const std::string& value) { values.push_back(prefix + value); });
}

/// What the commands that take a user's source add to it.
struct SourceFlags {
  Strings include_folders;
  Strings options;
  Strings kernels;

  void add_to(CLI::App& command) {
    add_repeated_flag(command, "-I", include_folders, "DIR",
                      "An include folder for ops given by path");
    add_repeated_flag(command, "-D", options, "NAME[=VALUE]", "A define for ops given by path",
                      "-D");
    add_repeated_flag(command, "-U", options, "NAME", "A macro that is not defined", "-U");
    add_repeated_flag(command, "--option", options, "OPTION",
                      "An NVRTC option for .cu files, as in --option=--use_fast_math");
    add_repeated_flag(command, "--kernel", kernels, "NAME",
                      "This kernel of an op given by path and not the rest, as in 'scale<float>'");
  }
  [[nodiscard]] SourceOptions source() const {
    return {{include_folders.begin(), include_folders.end()}, {}, options};
  }
};

}  // namespace opforge::internal
