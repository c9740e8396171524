#include "builder/inspect/excerpt.hpp"

#include <algorithm>

#include "builder/inspect/headers.hpp"
#include "builder/inspect/layout.hpp"
#include "builder/sources/prelude.hpp"
#include "support/format.hpp"

namespace opforge::internal {
namespace {

using Kind = Declaration::Kind;

class Writer {
 public:
  Writer(const Program& program, const Inspection& inspection)
      : program_(program), stream_(program.stream()), inspection_(inspection) {
    FileTexts& files = excerpt_.input.files;
    for (const auto& [name, text] : prelude_files()) {
      files.emplace(name, text);
    }
    for (const auto& [name, text] : stub_files()) {
      files.emplace(name, text);
    }
    for (const char* header :
         {"stdint.h", "stdlib.h", "cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h"}) {
      files.emplace(header, stand_in_for(header).value_or(""));
    }
    const bool declares_half =
        std::ranges::any_of(program.declarations().list, [&](const Declaration& declaration) {
          return declaration.parent == nowhere && declaration.scope.empty() &&
                 is_among(stream_.text(declaration.name_at), " half half2 ");
        });
    text_ += declares_half ? "#define OPFORGE_DECLARES_HALF\n" : "";
    text_ += "#define OPFORGE_INT64_IS_LONG\n#include \"stubs/device.cuh\"\n";
  }

  void include(const std::string& header) {
    // These are slow to read, and no parameter is of a type of theirs.
    const bool for_bodies = header.starts_with("cooperative_groups") || header == "mma.h" ||
                            header.starts_with("cub/") || header.starts_with("cuda_pipeline") ||
                            header.starts_with("cuda_awbarrier");
    if (for_bodies || stand_in_for(header)) {
      return;
    }
    text_ += formatted("#if __has_include(\"{0}\")\n#include \"{0}\"\n#endif\n", header);
    if (!excerpt_.input.files.contains(header) || header.ends_with("/complex.cuh")) {
      excerpt_.input.folders = inspection_.cuda_folders;
    }
  }

  /// `kept` is by declaration.
  Excerpt write(const std::vector<bool>& kept, bool with_host_code) {
    const std::map<std::size_t, std::string> stand_ins = layout_stand_ins(program_, kept);
    for (std::size_t at = 0; at < stream_.tokens.size(); ++at) {
      if (const auto pragma = stream_.pragmas.find(at);
          pragma != stream_.pragmas.end() && pragma->second.find("pack") != std::string::npos) {
        text_ += pragma->second;
      }
      const std::size_t owner = program_.declarations().of_token[at];
      if (owner != nowhere && !kept[owner]) {
        text_ += stand_ins.contains(at) ? stand_ins.at(at) : "";
        continue;
      }
      if (owner != nowhere && at == program_[owner].body &&
          has_no_bearing(program_[owner], with_host_code)) {
        text_ += "{}\n";
        at = program_[owner].end - 1;
      } else {
        at = write_token(at);
      }
    }
    excerpt_.input.main = std::move(text_);
    return std::move(excerpt_);
  }

 private:
  static bool has_no_bearing(const Declaration& declaration, bool with_host_code) {
    return declaration.kind == Kind::function && !declaration.is_constexpr &&
           (!with_host_code || declaration.on_device || declaration.is_kernel);
  }

  /// Returns the last token that it has dealt with.
  std::size_t write_token(std::size_t at) {
    if (stream_.text(at) == "<<" && stream_.text(at + 1) == "<" &&
        stream_.text(at - 1) != "operator") {
      return write_launch(at);
    }
    excerpt_.tokens.emplace_back(text_.size(), at);
    text_.append(stream_.text(at)).push_back(is_among(stream_.text(at), " ; { } ") ? '\n' : ' ');
    if (at == launch_end_) {
      text_ += "}\n";
    }
    return at;
  }

  /// Leaves out the `<<<...>>>` that starts at `open`.
  std::size_t write_launch(std::size_t open) {
    const std::vector<std::size_t>& partner = program_.declarations().partner;
    std::size_t call = open;
    for (; stream_.text(call) != "(" || !stream_.text(call - 1).starts_with('>') ||
           !stream_.text(call - 2).starts_with('>');
         ++call) {
      if (call >= stream_.tokens.size() || stream_.text(call) == ";") {
        return open + 1;
      }
      call = is_among(stream_.text(call), " ( [ { ") ? partner[call] : call;
    }
    // Where it is a statement, the kernel is named by itself too, in case an argument is unknown.
    auto first = excerpt_.tokens.end();
    while (first != excerpt_.tokens.begin() && !starts_statement((first - 1)->second + 1)) {
      --first;
    }
    if (first != excerpt_.tokens.end() && stream_.text(partner[call] + 1) == ";" &&
        stream_.text(open - 1).starts_with('>') && stream_.is_identifier(first->second)) {
      const std::string kernel = text_.substr(first->first);
      text_.resize(first->first);
      excerpt_.tokens.erase(first, excerpt_.tokens.end());
      text_ += formatted("{{ opforge_launches({0});\n{0}", kernel);
      launch_end_ = partner[call] + 1;
    }
    return call - 1;
  }

  [[nodiscard]] bool starts_statement(std::size_t at) const {
    const std::string_view before = stream_.text(at - 1);
    return is_among(before, " ; { } : else do ") || (before == ")" && stream_.is_identifier(at));
  }

  const Program& program_;
  const TokenStream& stream_;
  const Inspection& inspection_;
  Excerpt excerpt_;
  std::string text_;
  std::size_t launch_end_ = nowhere;
};

}  // namespace

std::size_t Excerpt::token_at(std::size_t offset) const {
  const auto after = std::ranges::upper_bound(tokens, std::pair(offset, nowhere));
  return after == tokens.begin() ? nowhere : (after - 1)->second;
}

bool remove_statements(Excerpt& excerpt, const Program& program,
                       const std::vector<std::size_t>& offsets) {
  std::string& text = excerpt.input.main;
  bool removed = false;
  for (const std::size_t offset : offsets) {
    const std::size_t token = excerpt.token_at(offset);
    const std::size_t owner = token == nowhere ? nowhere : program.declarations().of_token[token];
    if (owner == nowhere || program[owner].kind != Kind::function || token <= program[owner].body) {
      continue;
    }
    // A line ends at each semicolon and brace.
    const std::size_t begin = text.rfind('\n', offset) + 1;
    const std::string_view line =
        std::string_view(text).substr(begin, text.find('\n', offset) - begin);
    if (line.ends_with(';') && !line.starts_with('{') && !trim(line, " ;").empty() &&
        std::ranges::count(line, '(') == std::ranges::count(line, ')')) {
      std::fill_n(text.begin() + begin, line.size() - 1, ' ');
      removed = true;
    }
  }
  return removed;
}

Excerpt signatures_excerpt(const Program& program, const Reached& reached,
                           const Inspection& inspection) {
  Writer writer(program, inspection);
  const HeaderPlan plan = plan_headers(program, reached, inspection);
  for (const auto& header : plan.added) {
    writer.include(header);
  }
  for (const auto& header : plan.kept) {
    writer.include(header);
  }
  return writer.write(reached.kept, /*with_host_code=*/false);
}

Excerpt host_excerpt(const Program& program, const Inspection& inspection) {
  Writer writer(program, inspection);
  writer.include("stubs/host.cuh");
  const HeaderPlan plan = plan_headers(
      program, program.reach(program.kernels(), Program::Depth::signatures), inspection);
  for (const auto& header : plan.added) {
    writer.include(header);
  }
  for (const auto& header : plan.kept) {
    writer.include(header);
  }
  std::vector<bool> kept;
  for (const Declaration& declaration : program.declarations().list) {
    kept.push_back(declaration.kind != Kind::unknown);
  }
  return writer.write(kept, /*with_host_code=*/true);
}

}  // namespace opforge::internal
