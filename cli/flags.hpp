#pragma once

#include <CLI/CLI.hpp>

#include <string>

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

/// A flag that takes one value each time it is given, and leaves the next word alone.
inline void add_repeated_flag(CLI::App& command, const std::string& name, Strings& values,
                              const std::string& value_name, const std::string& help) {
  command.add_option(name)
      ->description(help)
      ->type_name(value_name)
      ->type_size(1)
      ->expected(1)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&values](const std::string& value) { values.push_back(value); });
}

}  // namespace opforge::internal
