#include "builder/extension/flags.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace opforge::internal {

namespace {

class Words {
 public:
  explicit Words(const Strings& words) : words_(words) {}

  [[nodiscard]] bool are_left() const { return at_ < words_.size(); }
  const std::string& next() { return words_[at_++]; }
  const std::string& value_of(std::string_view flag) {
    if (!are_left()) {
      fail(ErrorCode::invalid_argument, "the flag {} lacks its value", quote(flag));
    }
    return next();
  }

 private:
  const Strings& words_;
  std::size_t at_ = 0;
};

void add_folder(Flags& flags, const Path& folder) {
  const bool is_system = is_file(folder / "ATen/ATen.h") || is_file(folder / "torch/all.h") ||
                         is_file(folder / "Python.h") || is_file(folder / "cuda_runtime.h") ||
                         is_file(folder / "stdio.h");
  Paths& folders = is_system ? flags.system_folders : flags.own_folders;
  if (std::ranges::count(folders, folder) == 0) {
    folders.push_back(folder);
  }
}

/// Those that change only messages, side files or debuggers' information, and GCC's hints to its
/// own optimizer, which Clang does not know.
bool is_idle_for_gcc(std::string_view flag) {
  return flag.starts_with("-W") || flag.starts_with("-fdiagnostics-") ||
         flag.starts_with("-flto") || flag.starts_with("-fmax-errors") ||
         flag.starts_with("-fabi-version=") || flag.starts_with("-fuse-ld=") ||
         flag.starts_with("-L") || flag.starts_with("-l") || flag.starts_with("-B") ||
         is_among(flag,
                  " -c -w -v -pipe -pedantic -pedantic-errors -shared -s -MD -MMD -fpermissive "
                  "-fPIC -fpic -fno-gnu-unique -ffat-lto-objects -fuse-linker-plugin "
                  "-fno-canonical-system-headers -fno-var-tracking -fno-var-tracking-assignments "
                  "-fno-tree-loop-distribute-patterns -ftree-vectorize -rdynamic ");
}

void add_gcc_flags(Flags& flags, const Strings& given, const Path& folder) {
  for (Words words(given); words.are_left();) {
    const std::string& flag = words.next();
    const auto value = [&](std::string_view name) -> std::optional<std::string> {
      if (!flag.starts_with(name)) {
        return std::nullopt;
      }
      return flag == name ? words.value_of(flag) : flag.substr(name.size());
    };
    if (flag.starts_with("-Wp,")) {
      add_gcc_flags(flags, split(flag.substr(4), ","), folder);
    } else if (const auto macro = value(flag.starts_with("-U") ? "-U" : "-D")) {
      flags.macros.push_back(flag.substr(0, 2) + *macro);
    } else if (flag.starts_with("-I") || flag.starts_with("-isystem") ||
               flag.starts_with("-iquote") || flag.starts_with("-idirafter")) {
      for (const char* name : {"-I", "-isystem", "-iquote", "-idirafter"}) {
        if (const auto path = value(name)) {
          add_folder(flags, real_path(folder / *path));
        }
      }
    } else if (const auto header = value("-include")) {
      flags.first_headers.emplace_back(*header);
    } else if (is_among(flag, " -B -L -l -MF -MT --param ")) {
      words.value_of(flag);
    } else if (flag == "-fopenmp") {
      flags.language.emplace_back("-fopenmp=libomp");  // See module/openmp.cpp.
    } else if (!flag.empty() && !is_idle_for_gcc(flag)) {
      flags.language.push_back(flag);
    }
  }
}

/// nvcc cuts values at commas, unless they are escaped or between double quotes.
Strings list_in(std::string_view value) {
  Strings items(1);
  bool in_quotes = false;
  for (std::size_t at = 0; at < value.size(); ++at) {
    in_quotes = in_quotes != (value[at] == '"');
    if (value[at] == ',' && !in_quotes) {
      items.emplace_back();
    } else {
      at += value.substr(at).starts_with("\\,") ? 1 : 0;
      items.back() += value[at];
    }
  }
  std::erase(items, "");
  return items;
}

/// The flags in the value of -Xcompiler or -Xptxas, which a shell reads once more.
Strings flags_in(std::string_view value) {
  Strings all;
  for (const std::string& item : list_in(trim(value, "'\""))) {
    for (const std::string& word : split(item, whitespace)) {
      all.emplace_back(word.starts_with('\'') || word.starts_with('"') ? trim(word, "'\"") : word);
    }
  }
  return all;
}

[[noreturn]] void refuse(std::string_view flag, std::string_view reason) {
  fail(ErrorCode::unsupported, "opforge cannot honour nvcc's flag {}: {}", quote(flag), reason);
}

// nvcc's names, without their dashes. A module serves every GPU, so targets are idle too.
constexpr std::string_view idle_switches =
    " c compile v verbose w disable-warnings m64 shared keep save-temps resource-usage res-usage "
    "expt-relaxed-constexpr expt-extended-lambda extended-lambda allow-unsupported-compiler "
    "forward-unknown-to-host-compiler forward-unknown-to-host-linker forward-unknown-opts "
    "source-in-ptx src-in-ptx restrict display-error-number no-compress Wreorder "
    "Wno-deprecated-gpu-targets Wno-deprecated-declarations Wext-lambda-captures-this MD MMD "
    "generate-dependencies-with-compile ";
constexpr std::string_view idle_with_values =
    " gencode generate-code arch gpu-architecture code gpu-code t threads split-compile ccbin "
    "compiler-bindir diag-suppress diag-warn diag-error Xcudafe Werror Xfatbin compress-mode "
    "cudart keep-dir ftemplate-backtrace-limit static-global-template-stub dopt l library L "
    "library-path Xlinker linker-options MF dependency-output device-entity-has-hidden-visibility ";
constexpr std::string_view others_with_values =
    " D define-macro U undefine-macro I include-path isystem system-include std O optimize x "
    "Xcompiler compiler-options Xptxas ptxas-options maxrregcount ftz prec-div prec-sqrt fmad rdc "
    "relocatable-device-code default-stream ftemplate-depth ";

void add_ptxas_flags(Flags& flags, const Strings& given) {
  for (Words words(given); words.are_left();) {
    const std::string& flag = words.next();
    const std::size_t equals = flag.find('=');
    const std::string_view name = trim(std::string_view(flag).substr(0, equals), "-");
    const auto value = [&] {
      return equals == std::string::npos ? words.value_of(flag) : flag.substr(equals + 1);
    };
    if (name == "maxrregcount") {
      flags.device.push_back("--maxrregcount=" + value());
    } else if (is_among(name, " opt-level register-usage-level allow-expensive-optimizations ")) {
      value();  // These change only how hard ptxas tries.
    } else if (!name.starts_with("warn") &&
               !is_among(name, " v verbose w Werror O0 O1 O2 O3 O4 disable-warnings ")) {
      refuse("-Xptxas " + flag, "it has no such setting");
    }
  }
}

/// False if it is none that opforge knows.
bool add_nvcc_flag(Flags& flags, std::string_view name, const std::string& value,
                   const Path& folder) {
  const auto add_each = [&](const char* prefix) {
    for (const std::string& item : list_in(value)) {
      add_gcc_flags(flags, {prefix + item}, folder);
    }
  };
  if (is_among(name, " D define-macro ")) {
    add_each("-D");
  } else if (is_among(name, " U undefine-macro ")) {
    add_each("-U");
  } else if (is_among(name, " I include-path isystem system-include ")) {
    add_each("-I");
  } else if (is_among(name, " Xcompiler compiler-options ")) {
    add_gcc_flags(flags, flags_in(value), folder);
  } else if (is_among(name, " Xptxas ptxas-options ")) {
    add_ptxas_flags(flags, flags_in(value));
  } else if (is_among(name, " O optimize ")) {
    add_each("-O");
  } else if (is_among(name, " g debug ")) {
    flags.language.emplace_back("-g");
  } else if (name == "ftemplate-depth") {
    add_each("-ftemplate-depth=");
  } else if (name == "std") {
    add_each("-std=");
    std::erase_if(flags.device, [](const std::string& each) { return each.starts_with("--std="); });
    flags.device.push_back("--std=" + value);
  } else if (name == "default-stream" && value == "per-thread") {
    add_gcc_flags(
        flags, {"-fgpu-default-stream=per-thread", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"}, folder);
  } else if (is_among(name, " lineinfo generate-line-info ")) {
    flags.device.emplace_back("--generate-line-info");
  } else if (is_among(name, " G device-debug ")) {
    flags.device.emplace_back("--device-debug");
  } else if (is_among(name, " use_fast_math extra-device-vectorization ")) {
    flags.device.push_back(formatted("--{}", name));
  } else if (is_among(name, " maxrregcount ftz prec-div prec-sqrt fmad ")) {
    flags.device.push_back(formatted("--{}={}", name, value));
  } else {
    return is_among(name, idle_switches) || is_among(name, idle_with_values) ||
           is_among(formatted("{}={}", name, value),
                    " rdc=false relocatable-device-code=false x=cu default-stream=legacy ");
  }
  return true;
}

}  // namespace

Flags from_gcc(const Strings& given, const Path& folder) {
  Flags flags;
  add_gcc_flags(flags, given, folder);
  return flags;
}

Flags from_nvcc(const Strings& given, const Path& folder) {
  Flags flags;
  const auto takes_value = [](std::string_view name) {
    return is_among(name, idle_with_values) || is_among(name, others_with_values);
  };
  add_nvcc_flag(flags, "std", "c++17", folder);
  for (Words words(given); words.are_left();) {
    const std::string& flag = words.next();
    const std::size_t start = std::min(flag.find_first_not_of('-'), flag.size());
    const std::size_t equals = flag.find('=');
    std::string name = flag.substr(start, equals - start);
    std::string value = equals == std::string::npos ? "" : flag.substr(equals + 1);
    const bool is_joined = start == 1 && !takes_value(name) && !is_among(name, " lineinfo lto ") &&
                           (name.find_first_of("DUIOLl") == 0 ||
                            (name.starts_with('t') && parse_integer(name.substr(1))));
    if (is_joined) {
      name = flag.substr(1, 1);
      value = flag.substr(2);
    } else if (takes_value(name) && equals == std::string::npos) {
      value = words.value_of(flag);
    }
    if (!flag.empty() && (start == 0 || !add_nvcc_flag(flags, name, value, folder))) {
      refuse(flag, is_among(name, " rdc relocatable-device-code dc device-c dlink dlto ")
                       ? "it compiles each file's device code apart, and links none"
                       : "it has no such setting");
    }
  }
  if (!flags.first_headers.empty()) {
    refuse("-Xcompiler -include", "write the #include in the file");
  }
  for (const std::string& option : flags.device) {
    if (!is_allowed_option(option)) {
      refuse(option, "NVRTC does not take that value");
    }
  }
  return flags;
}

Strings clang_device_flags(const Flags& flags) {
  const auto is_set = [&](std::string_view name, bool usually, bool when_fast) {
    const auto has = [&](const std::string& option) {
      return std::ranges::count(flags.device, option) > 0;
    };
    const bool fallback = has("--use_fast_math") ? when_fast : usually;
    return has(formatted("--{}={}", name, !fallback)) ? !fallback : fallback;
  };
  const bool has_lines = std::ranges::count(flags.device, "--generate-line-info") > 0;
  Strings all = {"-O3", has_lines ? "-gline-directives-only" : "-g0",
                 is_set("fmad", true, true) ? "-ffp-contract=fast" : "-ffp-contract=off"};
  if (is_set("ftz", false, true)) {
    all.emplace_back("-fgpu-flush-denormals-to-zero");
  }
  if (std::ranges::count(flags.device, "--use_fast_math") > 0) {
    all.emplace_back("-fgpu-approx-transcendentals");
  }
  return all;
}

}  // namespace opforge::internal
