#include "builder/report/causes.hpp"

#include <algorithm>
#include <array>

#include "support/error.hpp"

namespace opforge::internal {
namespace {

constexpr auto npos = std::string_view::npos;

/// The targets that brought something new to CUDA C++ or to PTX.
constexpr std::string_view ladder =
    "sm_53 sm_60 sm_61 sm_70 sm_72 sm_75 sm_80 sm_86 sm_89 sm_90 sm_90a sm_100 sm_100a sm_120a";

/// A feature's name, and the words that betray its use. The first that matches counts.
constexpr std::array<std::pair<std::string_view, std::string_view>, 9> feature_signs = {{
    {"wgmma", "wgmma setmaxnreg"},
    {"tma", "cp.async.bulk tensormap"},
    {"cp_async", "cp.async __pipeline_ memcpy_async"},
    {"mma", "wmma nvcuda mma. 'mma' ldmatrix"},
    {"clusters", "cluster"},
    {"atomicAdd on this type", "atomicAdd"},
    {"fp8", "e4m3 e5m2"},
    {"bf16", "bfloat16 bf16"},
    {"fp16", "half f16"},
}};

/// The first word in quotes, of either kind.
std::string quoted_in(std::string_view text) {
  const auto open = text.find_first_of("\"'");
  return open == npos
             ? ""
             : std::string(text.substr(open + 1, text.find(text[open], open + 1) - open - 1));
}

std::string_view line_at(const LogPlace& place, const SourceSet& sources) {
  for (const auto& [name, path] : sources.paths) {
    if (path == place.file && place.line > 0) {
      std::string_view rest = sources.files.at(name);
      for (int line = 1; line < place.line; ++line) {
        rest.remove_prefix(rest.find('\n') + 1);
      }
      return rest.substr(0, rest.find('\n'));
    }
  }
  return {};
}

bool is_of_ptxas(const Cause& cause) {
  return cause.message.starts_with(ptxas_label);
}

/// A missing intrinsic or instruction is the feature itself.
bool names_its_feature(const Cause& cause) {
  return is_of_ptxas(cause) || cause.message.starts_with("identifier \"__");
}

/// Whether two errors, of one compile or of two, are about the same thing.
bool is_same_error(const Cause& first, const Cause& second) {
  // An error follows from the first one on its line, unless either is of a missing intrinsic.
  const auto of_intrinsic = [](const Cause& cause) {
    return names_its_feature(cause) && !is_of_ptxas(cause);
  };
  const bool are_apart = (of_intrinsic(first) || of_intrinsic(second)) &&
                         quoted_in(first.message) != quoted_in(second.message);
  return first.place == second.place && !are_apart &&
         (first.place.line > 0 || first.message == second.message);
}

std::string feature_of(const Cause& cause, const SourceSet& sources) {
  std::string subject = quoted_in(cause.message);
  const bool is_intrinsic = names_its_feature(cause);
  for (const std::string_view text :
       {std::string_view(cause.message), line_at(cause.place, sources)}) {
    for (const auto& [feature, signs] : feature_signs) {
      const auto shows = [&](const std::string& sign) { return text.find(sign) != npos; };
      if (std::ranges::any_of(split(signs, " "), shows)) {
        return std::string(feature);
      }
    }
    if (is_intrinsic) {
      return subject;
    }
  }
  return "";
}

/// One missing feature gives an error at each use, and more at each use of what failed.
bool is_same_cause(const Cause& known, const Cause& cause) {
  if (known.first_target != cause.first_target) {
    return false;
  }
  // A library that is missing as a whole leaves every name declared with it undefined.
  const bool follows = cause.feature.empty() && !known.feature.empty() && !names_its_feature(known);
  return is_same_error(known, cause) || known.message == cause.message ||
         (!cause.first_target.empty() &&
          (follows || (!cause.feature.empty() && cause.feature == known.feature)));
}

bool is_at(const Cause& cause, const LogPlace& place) {
  return cause.place == place || std::ranges::count(cause.more, place) > 0;
}

}  // namespace

std::vector<Cause> errors_in(std::string_view log, const SourceSet& sources) {
  const auto is_users = [&](const LogPlace& place) {
    return std::ranges::any_of(sources.paths,
                               [&](const auto& file) { return file.second == place.file; });
  };
  std::vector<Cause> errors;
  for (const LogMessage& message : parse_log(log)) {
    if (message.text.starts_with("note: ") && !errors.empty()) {
      errors.front().message += " (" + message.text + ")";
    } else if (message.is_error && !message.places.empty()) {
      const auto place = std::ranges::find_if(message.places, is_users);
      errors.push_back(
          {place == message.places.end() ? message.places.front() : *place, message.text});
    } else if (message.is_error) {
      errors.push_back({{sources.paths.at(sources.root), 0}, message.text});
    }
  }
  return errors;
}

void CauseFinder::add(const OpSource& op, const Request& request, const std::string& error,
                      std::vector<Cause>& causes) {
  const SourceSet& sources = *request.headers;
  // The first line says what was being compiled.
  const auto log = error.find('\n');
  std::vector<Cause> errors =
      log == npos ? std::vector<Cause>() : errors_in(error.substr(log), sources);
  if (errors.empty()) {
    causes.push_back({{sources.paths.at(sources.root), 0}, error});
  }
  for (Cause& cause : errors) {
    const bool seen = std::ranges::any_of(causes, [&](const Cause& known) {
      return is_same_error(known, cause) || std::ranges::count(known.more, cause.place) > 0;
    });
    if (seen) {
      continue;
    }
    if (const auto first = first_without(op, request, cause)) {
      cause.first_target = first->name();
      cause.feature = feature_of(cause, sources);
    }
    const auto known =
        std::ranges::find_if(causes, [&](const Cause& each) { return is_same_cause(each, cause); });
    if (known == causes.end()) {
      causes.push_back(std::move(cause));
    } else if (!is_at(*known, cause.place)) {
      if (known->message == cause.message && cause.place < known->place) {
        std::swap(known->place, cause.place);
      }
      known->more.insert(std::ranges::upper_bound(known->more, cause.place), cause.place);
    }
  }
}

std::optional<Target> CauseFinder::first_without(const OpSource& op, const Request& request,
                                                 const Cause& cause) {
  if (cause.message.find("too much shared data") != npos) {
    return std::nullopt;
  }
  const auto has_it = [&](const Target& target) {
    const auto& errors = errors_for(op, request, target);
    return !errors || std::ranges::any_of(
                          *errors, [&](const Cause& each) { return is_same_error(each, cause); });
  };
  Targets newer;
  for (const auto& name : split(ladder, " ")) {
    const Target target = Target::from_name(name).value_or(Target{});
    if (target > Target{request.target.sm, request.target.scope}) {
      newer.push_back(target);
    }
  }
  // What an `a` target has, a later one may lack. Up to each of those, features only accumulate.
  auto begin = newer.begin();
  for (auto top = newer.begin(); top != newer.end(); ++top) {
    if (top->scope == Target::Scope::arch) {
      if (!has_it(*top)) {
        return *std::partition_point(begin, top, has_it);
      }
      begin = top + 1;
    }
  }
  // A GPU newer than the one that a source is written for.
  const Target hopper{.sm = 90, .scope = Target::Scope::arch};
  return request.target.sm >= hopper.sm && request.target != hopper && !has_it(hopper) &&
                 feature_of(cause, *request.headers) == "wgmma"
             ? std::optional(hopper)
             : std::nullopt;
}

const std::optional<std::vector<Cause>>& CauseFinder::errors_for(const OpSource& op,
                                                                 const Request& request,
                                                                 const Target& target) {
  const auto [entry, is_new] = trials_.try_emplace({request.variant, target});
  if (!is_new) {
    return entry->second;
  }
  // The same NVRTC as far as it goes, so that only the target differs.
  auto nvrtc = resolver_.toolchains().choose(request.target, std::nullopt, compiler_);
  if (!nvrtc || !nvrtc->abilities.builds(target)) {
    nvrtc = resolver_.toolchains().choose(target, std::nullopt, compiler_);
  }
  const Variant variant = op.has_manifest()
                              ? op.variant(request.variant)
                              : Variant{request.variant, request.entry, 0, request.overload};
  try {
    if (nvrtc) {
      resolver_.from_nvrtc(op.request(variant, target), *nvrtc, compiler_);
      entry->second.emplace();
    }
  } catch (const Error& error) {
    if (error.code() == ErrorCode::compile_failed) {
      entry->second = errors_in(error.what(), *request.headers);
    }
  }
  return entry->second;
}

}  // namespace opforge::internal
