#include "builder/inspect/host_macros.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <map>

#include "support/format.hpp"

namespace opforge::internal {
namespace {

struct Section {
  Strings headers;
  /// By name: what follows the name in its `#define`.
  std::map<std::string, std::string> defined;
  /// The patterns of what may be defined.
  Strings possible;
  Strings brought;
  bool is_optional = false;
};

void add_item(Section& section, const std::string& item) {
  const std::size_t equals = item.find('=');
  const std::string name = equals == std::string::npos ? item : split(item, "(=").front();
  if (item == "optional") {
    section.is_optional = true;
  } else if (item.starts_with('<')) {
    section.brought.emplace_back(trim(item, "<>"));
  } else if (is_identifier(name)) {
    section.defined[name] = equals == std::string::npos
                                ? " " + name
                                : std::string(item).replace(equals, 1, " ").substr(name.size());
  } else {
    section.possible.push_back(item.ends_with('?') ? item.substr(0, item.size() - 1) : item);
  }
}

std::vector<Section> read_sections() {
  std::vector<Section> sections;
  bool in_heading = false;
  for (const std::string& line : split(host_macro_files().front().text, "\n")) {
    const bool is_heading = line.starts_with('[') && line.ends_with(']');
    if (is_heading && !in_heading) {
      sections.emplace_back();
    }
    in_heading = is_heading;
    if (is_heading) {
      std::ranges::move(split(line.substr(1, line.size() - 2), " "),
                        std::back_inserter(sections.back().headers));
    } else if (!line.starts_with('#')) {
      for (const std::string& item : split(line, " ")) {
        add_item(sections.back(), item);
      }
    }
  }
  return sections;
}

bool matches_any(const Strings& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return ::fnmatch(pattern.c_str(), name.c_str(), FNM_EXTMATCH) == 0;
  });
}

using Sections = std::vector<const Section*>;

/// A header's own sections, and then those of the headers that they bring.
const Sections& sections_of(const std::string& header) {
  static const std::vector<Section> all = read_sections();
  static std::map<std::string, Sections> known;
  const auto [entry, is_new] = known.try_emplace(header);
  Sections& found = entry->second;
  const auto add = [&](const std::string& name) {
    for (const Section& section : all) {
      if (matches_any(section.headers, name) && std::ranges::count(found, &section) == 0) {
        found.push_back(&section);
      }
    }
  };
  if (is_new) {
    add(header);
    for (std::size_t next = 0; next < found.size();) {  // It grows meanwhile.
      std::ranges::for_each(found[next++]->brought, add);
    }
  }
  return found;
}

/// The sections that hold before the file's first line.
Strings parts_of_nvcc(const Inspection& inspection) {
  const auto has = [&](const char* option) {
    return std::ranges::count(inspection.options, option) > 0;
  };
  Strings parts = {"(compiler)", "(runtime)"};
  if (!has("--std=c++11") && !has("--std=c++14")) {
    parts.emplace_back("(c++17)");
    if (!has("--std=c++17")) {
      parts.emplace_back("(c++20)");
    }
  }
  return parts;
}

std::string cub_version(const Inspection& inspection, const std::string& fallback) {
  for (const Path& folder : inspection.cuda_folders) {
    if (const auto version =
            integer_after(peek_file(folder / "cub/version.cuh"), "#define CUB_VERSION ")) {
      return std::to_string(*version);
    }
  }
  return fallback;
}

/// A -D comes first. A header does not define a macro again that the source has changed since.
std::string definitions_in(const Strings& headers, const Inspection& inspection) {
  std::map<std::string, std::string> macros;
  for (const std::string& header : headers) {
    for (const Section* section : sections_of(header)) {
      for (const auto& [name, value] : section->defined) {
        macros[name] = value == " $CUB" ? " " + cub_version(inspection, name) : value;
      }
    }
  }
  std::string text;
  for (const auto& [name, value] : macros) {
    if (std::ranges::count(inspection.options, "-U" + name) == 0) {
      text += formatted("#ifndef {0}\n#define {0}{1}\n#endif\n", name, value);
    }
  }
  return text;
}

}  // namespace

bool is_known_header(const std::string& header) {
  return !sections_of(header).empty();
}

bool is_optional_header(const std::string& header) {
  return std::ranges::any_of(sections_of(header), &Section::is_optional);
}

std::string definitions_of(const std::string& header, const Inspection& inspection) {
  // nvcc has read those headers already, so including one again does nothing.
  return sections_of(header) == sections_of("(runtime)") ? ""
                                                         : definitions_in({header}, inspection);
}

std::string definitions_of_nvcc(const Inspection& inspection) {
  return definitions_in(parts_of_nvcc(inspection), inspection);
}

bool may_define(const std::string& header, const std::string& macro) {
  return std::ranges::any_of(sections_of(header), [&](const Section* section) {
    return section->defined.contains(macro) || matches_any(section->possible, macro);
  });
}

bool nvcc_may_define(const std::string& macro, const Inspection& inspection) {
  return std::ranges::any_of(parts_of_nvcc(inspection),
                             [&](const std::string& part) { return may_define(part, macro); });
}

bool is_of_later_standard(const std::string& macro, const Inspection& inspection) {
  return sections_of("(c++20)").front()->defined.contains(macro) &&
         !nvcc_may_define(macro, inspection) && macro.starts_with("__cpp_lib_");
}

bool no_header_defines(const std::string& macro) {
  return may_define("(never)", macro);
}

}  // namespace opforge::internal
