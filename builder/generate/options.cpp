#include "builder/generate/options.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "support/error.hpp"

namespace opforge::internal {
namespace {

constexpr std::size_t longest_define = 4096;

/// Those that end in `=` take a value.
constexpr std::array<std::string_view, 18> allowed_options = {
    "--device-as-default-execution-space",
    "--device-debug",
    "--device-int128",
    "--diag-error=",
    "--diag-suppress=",
    "--extra-device-vectorization",
    "--fmad=",
    "--ftz=",
    "--generate-line-info",
    "--maxrregcount=",
    "--minimal",
    "--prec-div=",
    "--prec-sqrt=",
    "--std=c++11",
    "--std=c++14",
    "--std=c++17",
    "--std=c++20",
    "--use_fast_math",
};

bool is_plain_value(std::string_view value) {
  return !value.empty() && std::ranges::all_of(value, [](char character) {
    return is_identifier_character(character) || character == '+' || character == ',';
  });
}

/// Empty for one that asks for what opforge does anyway.
std::string long_form(std::string_view option) {
  static const auto& others = *new std::map<std::string_view, std::string_view>{
      {"-G", "--device-debug"},
      {"-lineinfo", "--generate-line-info"},
      {"-default-device", "--device-as-default-execution-space"},
      {"-O2", ""},
      {"-O3", ""},
      {"--expt-relaxed-constexpr", ""},
      {"--expt-extended-lambda", ""},
      {"--extended-lambda", ""}};
  if (const auto found = others.find(option); found != others.end()) {
    return std::string(found->second);
  }
  return formatted("{}{}", option.starts_with('-') && !option.starts_with("--") ? "-" : "", option);
}

std::string checked_macro_name(std::string_view name) {
  if (!is_identifier(name) || name.size() > longest_define) {
    fail(ErrorCode::invalid_argument, "{} is not the name of a macro, which -U takes", quote(name));
  }
  return std::string(name);
}

}  // namespace

SourceOptions SourceOptions::checked() const {
  SourceOptions result{.include_folders = include_folders, .defines = defines};
  for (const auto& given : options) {
    const std::string option = long_form(trim(given));
    const bool is_short =
        option.starts_with("--I") || option.starts_with("--D") || option.starts_with("--U");
    const std::string value(trim(std::string_view(option).substr(
        std::min(option.size(), is_short ? 3 : option.find('=') + 1))));
    if (option.starts_with("--I") || option.starts_with("--include-path=")) {
      result.include_folders.emplace_back(value);
    } else if (option.starts_with("--D") || option.starts_with("--define-macro=")) {
      // As with nvcc, the last -D or -U of a name wins.
      std::erase(result.undefines, value.substr(0, value.find('=')));
      result.defines.push_back(value);
    } else if (option.starts_with("--U") || option.starts_with("--undefine-macro=")) {
      result.undefines.push_back(checked_macro_name(value));
    } else if (is_allowed_option(option)) {
      result.options.push_back(option);
    } else if (!option.empty()) {
      fail(ErrorCode::invalid_argument,
           "{} is not an option that a source may set; the target is the GPU's own. Those are: -I "
           "-D -U {}",
           quote(given), allowed_options_text());
    }
  }
  for (Path& folder : result.include_folders) {
    if (!is_folder(folder)) {
      fail(ErrorCode::invalid_argument, "there is no include folder {}", quote(folder.native()));
    }
    folder = real_path(folder);
  }
  return result;
}

bool is_allowed_option(std::string_view option) {
  return std::ranges::any_of(allowed_options, [&](std::string_view allowed) {
    if (!allowed.ends_with('=')) {
      return option == allowed;
    }
    return option.starts_with(allowed) && is_plain_value(option.substr(allowed.size()));
  });
}

void check_options(const Strings& options) {
  for (const auto& option : options) {
    if (option.starts_with("-D")) {
      checked_define(option.substr(2));
    } else if (option.starts_with("-U")) {
      checked_macro_name(option.substr(2));
    } else if (!is_allowed_option(option)) {
      fail(ErrorCode::invalid_op, "{} is not an option that a source may set", quote(option));
    }
  }
}

std::string allowed_options_text() {
  return join(Strings(allowed_options.begin(), allowed_options.end()), " ");
}

std::string checked_define(std::string_view define) {
  const auto equals = define.find('=');
  const bool one_line = define.find_first_of(std::string_view("\n\r\0", 3)) == std::string::npos;
  if (!is_identifier(define.substr(0, equals)) || !one_line || define.ends_with('\\') ||
      define.size() > longest_define) {
    fail(ErrorCode::invalid_argument,
         "{} is not a define. Write NAME or NAME=VALUE, on one line of at most {} characters.",
         quote(define), longest_define);
  }
  return equals == std::string_view::npos ? formatted("{}=1", define) : std::string(define);
}

Strings canonical_defines(const Strings& defines) {
  std::map<std::string, std::string> by_name;
  for (const auto& define : defines) {
    by_name[define.substr(0, define.find('='))] = checked_define(define);
  }
  Strings canonical;
  for (auto& [name, define] : by_name) {
    canonical.push_back(std::move(define));
  }
  return canonical;
}

}  // namespace opforge::internal
