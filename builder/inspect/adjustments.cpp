// Program's changes to tokens that NVRTC would read otherwise than nvcc does.

#include <algorithm>

#include "builder/inspect/head.hpp"
#include "builder/inspect/program.hpp"

namespace opforge::internal {

using Kind = Declaration::Kind;

/// A kernel's default arguments are the host's to work out. So are any others that call its code.
void Program::leave_defaults_to_host(const Declaration& function) {
  if (function.parameters == nowhere) {
    return;
  }
  const std::size_t close = declarations_.partner[function.parameters];
  // No parameter without a default may follow one with it, so the earlier defaults go too.
  std::vector<std::size_t> earlier;
  std::size_t equals = nowhere;
  for (std::size_t at = function.parameters + 1; at <= close;) {
    const std::string_view word = stream_.text(at);
    if (word == "=" && equals == nowhere) {
      equals = at;
    } else if ((word == "," || at == close) && equals != nowhere) {
      const bool goes = function.is_kernel || needs_host(equals, at);
      for (; equals < at; ++equals) {
        earlier.push_back(equals);
      }
      for (const std::size_t token : goes ? earlier : std::vector<std::size_t>()) {
        stream_.tokens[token].is_for_host = true;
      }
      equals = nowhere;
    }
    const std::size_t closed = word == "<" ? after_angles(stream_, declarations_, at) : nowhere;
    at = is_among(word, " ( [ { ") ? declarations_.partner[at] : at;
    at = closed != nowhere ? closed : at + 1;
  }
}

bool Program::needs_host(std::size_t begin, std::size_t end) const {
  const auto is_hosts = [&](const auto& entry) {
    const Declaration& other = declarations_.list[entry.second];
    return (other.kind == Kind::function || other.kind == Kind::variable) && !other.on_device &&
           !other.is_constexpr && !constants_.contains(entry.second);
  };
  for (std::size_t at = begin; at < end; ++at) {
    const auto [first, last] = by_name_.equal_range(stream_.text(at));
    if (first != last && !is_among(stream_.text(at - 1), " :: . -> ") &&
        std::all_of(first, last, is_hosts)) {
      return true;
    }
  }
  return is_foreign(begin, end);
}

/// NVRTC drops a static variable that one kernel only reads, or only writes, unless it is `used`.
void Program::keep_statics(std::size_t function) {
  const Declaration& whole = declarations_.list[function];
  if (whole.is_kernel) {
    return;  // No other kernel can reach its statics.
  }
  for (std::size_t at = whole.body; at < whole.end; ++at) {
    if (stream_.text(at) != "static") {
      continue;
    }
    std::size_t begin = at;
    while (!is_among(stream_.text(begin - 1), " ; { } : ) ")) {
      --begin;
    }
    const Declaration local = read_declaration(stream_, declarations_, begin, whole.end);
    const bool has_storage = local.kind == Kind::variable || local.has_storage;
    if (has_storage && !local.is_const && !local.is_constexpr && !local.is_shared) {
      respell(at, "static __attribute__((used))");
      for (const std::string_view name : local.names) {
        statics_.emplace(function, name);
      }
    }
  }
}

/// A template may be defined only in its specializations. If it is inline, NVRTC refuses a call of
/// any other instance, even in a branch that is never taken.
void Program::allow_missing_body(const Declaration& function) {
  if (!function.is_template || function.is_specialization || function.parent != nowhere ||
      function.body < function.end) {
    return;
  }
  const auto [first, last] = by_name_.equal_range(stream_.text(function.name_at));
  const bool is_defined = std::any_of(first, last, [&](const auto& entry) {
    const Declaration& other = declarations_.list[entry.second];
    return other.is_template && !other.is_specialization && other.body < other.end;
  });
  const bool is_specialized = std::any_of(first, last, [&](const auto& entry) {
    return declarations_.list[entry.second].is_specialization;
  });
  for (std::size_t at = function.begin; is_specialized && !is_defined && at < function.name_at;
       ++at) {
    if (is_among(stream_.text(at), " inline __inline__ __forceinline__ ")) {
      respell(at, " ");
    }
  }
}

/// NVRTC ignores `struct {...} __attribute__((packed))`, and heeds it after the `struct`.
void Program::move_attributes(const Declaration& type) {
  std::string attributes;
  for (std::size_t at = declarations_.partner[type.body] + 1;
       is_among(stream_.text(at), " __attribute__ __align__ __builtin_align__ ") &&
       stream_.text(at + 1) == "(";) {
    for (const std::size_t end = declarations_.partner[at + 1]; at <= end; ++at) {
      attributes.append(" ").append(stream_.text(at));
      respell(at, " ");
    }
  }
  for (std::size_t at = type.body; !attributes.empty() && at-- > type.begin;) {
    if (is_among(stream_.text(at), " struct class union enum ")) {
      respell(at, std::string(stream_.text(at)) + std::exchange(attributes, ""));
    }
  }
}

/// NVRTC ignores `[[gnu::packed]]` and `[[gnu::aligned(8)]]`, and heeds GCC's older form.
void Program::respell_gnu_attributes() {
  for (std::size_t open = 0; open < stream_.tokens.size(); ++open) {
    if (stream_.text(open + 2) != "gnu" || stream_.text(open) != "[" ||
        !is_among(stream_.text(open + 4), " packed aligned ")) {
      continue;
    }
    const std::size_t close = declarations_.partner[open];
    for (std::size_t at = open + 2; at < close; ++at) {
      if (stream_.text(at) == "gnu" && stream_.text(at + 1) == "::") {
        respell(at, " ");
        respell(at + 1, " ");
      }
    }
    respell(open, "__attribute__(");
    respell(open + 1, " (");
    respell(close - 1, ") ");
    respell(close, ") ");
  }
}

/// NVRTC lacks GCC's other spellings of these.
void Program::respell_gnu_keywords() {
  for (std::size_t at = 0; at < stream_.tokens.size(); ++at) {
    const std::string_view word = stream_.text(at);
    if (word.starts_with("__") && is_among(word, " __asm__ __asm __volatile__ __volatile ")) {
      respell(at, std::string(trim(word, "_")));
    }
  }
}

void Program::respell(std::size_t token, const std::string& text) {
  stream_.tokens[token].text = *stream_.spellings.insert(text).first;
  stream_.tokens[token].is_respelled = true;
}

}  // namespace opforge::internal
