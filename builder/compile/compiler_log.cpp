#include "builder/compile/compiler_log.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "builder/generate/op_source.hpp"

namespace opforge::internal {
namespace {

constexpr auto npos = std::string_view::npos;

bool has(std::string_view text, std::string_view part) {
  return text.find(part) != npos;
}

/// Splits `file(12): rest`. A path may hold anything, so the first `(digits): ` counts.
std::optional<std::pair<LogPlace, std::string_view>> split_place(std::string_view line) {
  for (auto close = line.find("): "); close != npos && !line.starts_with("  ");
       close = line.find("): ", close + 1)) {
    const auto open = line.rfind('(', close);
    if (const auto number =
            open == npos ? std::nullopt : parse_integer(line.substr(open + 1, close - open - 1))) {
      return std::pair(LogPlace{std::string(line.substr(0, open)), static_cast<int>(*number)},
                       line.substr(close + 3));
    }
  }
  return std::nullopt;
}

std::optional<LogMessage> start_of_message(std::string_view line) {
  if (const auto located = split_place(line)) {
    const auto& [place, rest] = *located;
    const bool is_error = rest.starts_with("error") || rest.starts_with("catastrophic error");
    if (is_error || rest.starts_with("warning")) {
      return LogMessage{is_error, {place}, std::string(rest.substr(rest.find(": ") + 2))};
    }
    return std::nullopt;
  }
  if (line.starts_with(' ') || line.starts_with("Remark")) {
    return std::nullopt;
  }
  // As in `ptxas application ptx input, line 28; error   : Feature ...`.
  const auto error = line.find("error");
  const auto colon = error == npos ? npos : line.find(": ", error);
  return LogMessage{.is_error = colon != npos,
                    .text = std::string(colon == npos ? line : line.substr(colon + 2))};
}

/// Adds what a line that continues a message has to say.
void continue_message(LogMessage& message, std::string_view line) {
  const std::string previous = message.places.empty() ? "" : message.places.front().file;
  const auto located = split_place(line);
  const auto at_line = line.rfind(" at line ");
  if (located && located->second == "here") {
    message.places.push_back(
        {located->first.file.empty() ? previous : located->first.file, located->first.line});
  } else if (at_line != npos && has(line, "instantiation of")) {
    const auto of = line.find(" of ", at_line);
    message.places.push_back(
        {of == npos ? previous : std::string(line.substr(of + 4)),
         static_cast<int>(integer_after(line.substr(at_line), "line").value_or(0))});
  } else if (trim(line).starts_with("argument types are") ||
             trim(line).starts_with("operand types are")) {
    message.text += " (" + std::string(trim(line)) + ")";
  }
}

bool is_emulation(const LogMessage& message) {
  return !message.is_error && std::ranges::any_of(message.lines, [](const std::string& line) {
    return has(line, "deprecated (\"opforge emulates this\")");
  });
}

bool is_noise(std::string_view line) {
  return line.starts_with("ptxas info") || has(line, " bytes stack frame") ||
         line.ends_with("of \"generated.cu\".") || line.starts_with("Remark: The warnings");
}

std::string with_paths(std::string line, const SourceSet& sources,
                       const std::string& entry_origin) {
  if (line.starts_with("__nv_name_map(") || line.starts_with(entry_file_name)) {
    line.replace(0, line.find(')') + 1, entry_origin);
  }
  for (const auto& [name, path] : sources.paths) {
    if (line.starts_with(name + "(")) {
      return line.replace(0, name.size(), path.native());
    }
    if (line.ends_with(" of " + name)) {
      return line.replace(line.size() - name.size(), name.size(), path.native());
    }
  }
  return line;
}

struct LineMarks {
  /// By line of the PTX, the words of `.loc FILE LINE COLUMN`, which may end in `inlined_at` and
  /// three more such.
  std::map<std::int64_t, Strings> marks;
  std::map<std::string, std::string> files;
};

LineMarks read_line_marks(std::string_view ptx) {
  LineMarks found;
  auto& [marks, files] = found;
  std::int64_t number = 1;
  for (std::size_t at = 0; at < ptx.size();
       at = std::min(ptx.find('\n', at), ptx.size()) + 1, ++number) {
    const auto line = trim(ptx.substr(at, ptx.find('\n', at) - at));
    if (line.starts_with(".loc\t") || line.starts_with(".loc ")) {
      marks[number] = split(line, " \t,");
    } else if (line.starts_with(".file") && has(line, "\"")) {
      // A file in memory is given as one in the working directory.
      const std::string path = split(line, "\"").at(1);
      const std::string name = Path(path).lexically_proximate(real_path("."));
      files[split(line, " \t").at(1)] = name.starts_with("..") ? path : name;
    }
  }
  return found;
}

}  // namespace

std::vector<LogMessage> parse_log(std::string_view log) {
  std::vector<LogMessage> messages;
  for (const auto& line : split(log, "\n")) {
    if (is_noise(line)) {
      continue;
    }
    if (auto started = start_of_message(line); started || messages.empty()) {
      messages.push_back(started.value_or(LogMessage{}));
    } else {
      continue_message(messages.back(), line);
    }
    messages.back().lines.push_back(line);
  }
  return messages;
}

std::string locate_ptxas_errors(std::string_view log, std::string_view ptx) {
  auto [marks, files] = read_line_marks(ptx);
  std::string located;
  for (const auto& line : split(log, "\n")) {
    const auto where = line.starts_with("ptxas") && has(line, "; error")
                           ? integer_after(line, ", line")
                           : std::nullopt;
    auto mark = where ? marks.upper_bound(*where) : marks.begin();
    if (mark == marks.begin()) {
      located += line.starts_with("ptxas fatal   : Ptx assembly aborted") ? "" : line + "\n";
      continue;
    }
    const Strings* words = &(--mark)->second;
    located += formatted("{}({}): error: {}{}\n", files[words->at(1)], words->at(2), ptxas_label,
                         line.substr(line.find(": ", line.find("; error")) + 2));
    // Each call that it was inlined at has a mark of its own, further up.
    while (words->size() >= 8 && words->at(words->size() - 4) == "inlined_at" &&
           mark != marks.begin()) {
      const Strings call(words->end() - 3, words->end());
      located += formatted("{}({}): here\n", files[call[0]], call[1]);
      do {
        words = &(--mark)->second;
      } while (mark != marks.begin() && !std::equal(call.begin(), call.end(), words->begin() + 1));
    }
  }
  return located;
}

std::string readable_log(std::string_view log, const SourceSet& sources,
                         const std::string& entry_origin) {
  Strings lines;
  for (const LogMessage& message : parse_log(log)) {
    // NVRTC quotes the entry in a file of its own too, and repeats any error that is in it.
    const bool repeat = message.lines.front().starts_with("__nv_name_map(") && !lines.empty();
    for (const auto& line : repeat || is_emulation(message) ? Strings{} : message.lines) {
      lines.push_back(with_paths(line, sources, entry_origin));
    }
  }
  return join(lines, "\n");
}

std::vector<EmulatedLine> emulated_lines(std::string_view log, const SourceSet& sources) {
  std::set<std::pair<LogPlace, std::string>> found;
  for (const LogMessage& message : parse_log(log)) {
    const auto place = std::ranges::find_if(
        message.places, [&](const LogPlace& each) { return sources.files.contains(each.file); });
    // As in `function "h2rsqrt(T) [with T=__half2]"`.
    const Strings quoted = split(message.text, "\"(");
    if (is_emulation(message) && place != message.places.end() && quoted.size() > 1) {
      found.emplace(*place, quoted[1]);
    }
  }
  std::vector<EmulatedLine> lines;
  lines.reserve(found.size());
  for (const auto& [place, operation] : found) {
    lines.push_back({place.file, place.line, operation});
  }
  return lines;
}

}  // namespace opforge::internal
