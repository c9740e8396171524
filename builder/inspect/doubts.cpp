#include "builder/inspect/doubts.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

using Doubts = std::vector<Doubt>;

/// The readings of one source may have so many tokens in all, which takes a few seconds.
constexpr std::size_t most_tokens_read = most_tokens;
constexpr std::size_t most_readings = 256;

/// One macro is defined or not everywhere, and each condition on a value falls by itself.
std::string identity_of(const Doubt& doubt, const TokenStream& stream) {
  return doubt.of_value ? formatted("{}({})", stream.files[doubt.file].name, doubt.line)
                        : doubt.macro;
}

std::string error_for(const Doubt& doubt, const TokenStream& stream, std::string_view verb) {
  return formatted("{}({}): error: the kernel {} on this condition, and that on {}.",
                   stream.files[doubt.file].name, doubt.line, verb, doubt.cause);
}

Inspection supposing(Inspection inspection, const Doubts& doubts, const TokenStream& stream) {
  for (const Doubt& doubt : doubts) {
    const SourceFile& file = stream.files[doubt.file];
    const Directive& directive = file.directives[doubt.directive];
    if (!doubt.of_value) {
      inspection.options.push_back(formatted("-D{0}={0}", doubt.macro));
      continue;
    }
    // Every other byte stays where it is.
    const auto begin = inspection.files.at(file.name).begin() + directive.span.begin;
    std::replace_if(
        begin, begin + (directive.span.end - directive.span.begin),
        [](char character) { return character != '\n'; }, ' ');
    std::ranges::copy(directive.decided(!directive.was_true), begin);
  }
  return inspection;
}

/// Each by itself; each mix of the macros that one condition asks about; and all together.
std::vector<Doubts> choices_among(const Doubts& fresh, const TokenStream& stream) {
  std::vector<Doubts> choices;
  std::set<std::string> macros;
  for (const Doubt& doubt : fresh) {
    choices.push_back({doubt});
    macros.insert(doubt.of_value ? "" : doubt.macro);
  }
  std::map<std::pair<std::uint32_t, std::size_t>, std::map<std::string, Doubt>> by_condition;
  for (const Doubt& doubt : stream.doubts) {
    if (!doubt.of_value && macros.contains(doubt.macro)) {
      by_condition[{doubt.file, doubt.directive}].emplace(doubt.macro, doubt);
    }
  }
  for (const auto& [condition, asked] : by_condition) {
    std::vector<Doubts> mixes = {{}};
    for (const auto& [macro, doubt] : asked) {
      for (std::size_t index = std::min(mixes.size(), most_readings); index-- > 0;) {
        Doubts longer = mixes[index];
        longer.push_back(doubt);
        mixes.push_back(std::move(longer));
      }
    }
    std::ranges::copy_if(mixes, std::back_inserter(choices),
                         [](const Doubts& mix) { return mix.size() > 1; });
  }
  if (fresh.size() > 1) {
    choices.push_back(fresh);
  }
  return choices;
}

class Explorer {
 public:
  explicit Explorer(const std::function<bool(const Program&)>& differs) : differs_(differs) {}

  std::optional<std::string> explore(const Inspection& inspection, const TokenStream& stream) {
    Doubts fresh;
    for (const Doubt& doubt : stream.doubts) {
      if (seen_.insert(identity_of(doubt, stream)).second) {
        fresh.push_back(doubt);
      }
    }
    for (const Doubts& doubts : choices_among(fresh, stream)) {
      if (auto error = try_out(doubts, inspection, stream)) {
        return error;
      }
    }
    return std::nullopt;
  }

 private:
  std::optional<std::string> try_out(const Doubts& doubts, const Inspection& inspection,
                                     const TokenStream& stream) {
    tokens_read_ += stream.tokens.size();
    if (++readings_ > most_readings || tokens_read_ > most_tokens_read) {
      return error_for(doubts.front(), stream, "may depend") +
             " The source has too many such conditions to try them all.";
    }
    log_debug("the inspector tries a condition on {} the other way", doubts.front().macro);
    const Inspection supposed = supposing(inspection, doubts, stream);
    std::optional<Program> program;
    try {
      program.emplace(supposed);
    } catch (const Error&) {
      return error_for(doubts.front(), stream, "may depend");
    }
    if (differs_(*program)) {
      return error_for(doubts.front(), stream, "depends");
    }
    return explore(supposed, program->stream());
  }

  const std::function<bool(const Program&)>& differs_;
  std::set<std::string> seen_;
  std::size_t readings_ = 0;
  std::size_t tokens_read_ = 0;
};

/// All that decides what a kernel compiles to.
std::vector<std::string_view> code_of(const Program& program, const Reached& reached) {
  const TokenStream& stream = program.stream();
  std::vector<std::string_view> code;
  std::vector<std::string_view> packing;  // It counts once a class follows.
  for (std::size_t at = 0; at < stream.tokens.size(); ++at) {
    const auto pragma = stream.pragmas.find(at);
    const bool has_pragma = pragma != stream.pragmas.end();
    const bool packs = has_pragma && pragma->second.find("pack") != std::string::npos;
    if (packs) {
      packing.emplace_back(pragma->second);
    }
    const std::size_t owner = program.declarations().of_token[at];
    if (owner == nowhere || !reached.kept[owner] || stream.tokens[at].is_for_host ||
        program[owner].kind == Declaration::Kind::assertion) {
      continue;
    }
    if (is_among(stream.text(at), " struct class union ")) {
      std::ranges::move(std::exchange(packing, {}), std::back_inserter(code));
    }
    if (has_pragma && !packs) {
      code.emplace_back(pragma->second);
    }
    code.push_back(stream.text(at));
  }
  return code;
}

/// The innermost declaration that has tokens on both sides of a gap.
std::size_t declaration_around(const Gap& gap, const Program& program) {
  const std::vector<std::size_t>& owners = program.declarations().of_token;
  std::size_t index = gap.token < owners.size() ? owners[gap.token] : nowhere;
  while (index != nowhere && program[index].begin == gap.token) {
    index = program[index].parent;
  }
  return index;
}

}  // namespace

void refuse_if_in_doubt(const Program& program, const Inspection& inspection,
                        const std::function<Reached(const Program&)>& reach) {
  const TokenStream& stream = program.stream();
  if (stream.gaps.empty() && stream.doubts.empty()) {
    return;
  }
  const Reached reached = reach(program);
  for (const Gap& gap : stream.gaps) {
    if (const std::size_t index = declaration_around(gap, program);
        index != nowhere && reached.kept[index]) {
      fail(ErrorCode::compile_failed,
           "{}({}): error: {} was not found, and it is part of the kernel's code. Add its folder "
           "with -I.",
           stream.files[gap.file].name, gap.line, gap.header);
    }
  }
  const auto code = code_of(program, reached);
  if (const auto error = explore_doubts(inspection, program, [&](const Program& other) {
        return code_of(other, reach(other)) != code;
      })) {
    throw Error(ErrorCode::compile_failed, *error);
  }
}

std::optional<std::string> explore_doubts(const Inspection& inspection, const Program& program,
                                          const std::function<bool(const Program&)>& differs) {
  return Explorer(differs).explore(inspection, program.stream());
}

}  // namespace opforge::internal
