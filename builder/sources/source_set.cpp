#include "builder/sources/source_set.hpp"

#include <algorithm>
#include <deque>

#include "builder/sources/include_scanner.hpp"
#include "builder/sources/macro_expansion.hpp"
#include "builder/sources/prelude.hpp"
#include "builder/sources/spelling.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"

namespace opforge::internal {
namespace {

/// Follows includes breadth first, so that no depth of nesting can exhaust the stack.
class Collector {
 public:
  explicit Collector(const IncludeSearch& search) : search_(search) {}

  /// The name of the file that `spelling` leads to, which is then collected too.
  std::optional<std::string> reach(std::string_view spelling, const std::optional<Path>& beside) {
    if (search_.without_frameworks && is_framework_header(spelling)) {
      return std::nullopt;
    }
    auto path = beside ? search_.tree.locate(*beside / spelling) : std::nullopt;
    for (const Path& folder : search_.include_folders) {
      if (!path) {
        path = search_.tree.locate(folder / spelling);
      }
    }
    return path ? std::optional(name_of(*path)) : std::nullopt;
  }

  SourceSet finish() {
    for (const auto& define : search_.defines) {
      const std::size_t equals = define.find('=');
      const std::string line =
          formatted("#define {} {}", define.substr(0, equals), define.substr(equals + 1));
      IncludeScan scan = scan_includes(line);
      for (const HeaderName& header : scan.names) {
        macro_values_.emplace_back(header.name, search_.home);
      }
      std::ranges::move(scan.definitions, std::back_inserter(definitions_));
    }
    do {
      read_all();
      follow_computed_includes();
    } while (!unread_.empty());
    set_.digest = Digest::of(pack_pairs(set_.files));
    return std::move(set_);
  }

 private:
  void read_all() {
    while (!unread_.empty() || (computed_ && !macro_values_.empty())) {
      if (!unread_.empty()) {
        read(unread_.front());
        unread_.pop_front();
      } else {
        const auto [spelling, beside] = macro_values_.front();
        macro_values_.pop_front();
        add_alias(spelling, beside);
      }
    }
  }

  /// For the names that macros put together.
  void follow_computed_includes() {
    for (const auto& [text, folder] : computed_names_) {
      for (const std::string& name : expansions_of(text, definitions_)) {
        const bool quoted = name.starts_with('"') && name.ends_with('"');
        if (name.size() < 3 || (!quoted && !(name.starts_with('<') && name.ends_with('>')))) {
          continue;
        }
        const std::string spelling = name.substr(1, name.size() - 2);
        const bool is_whole_value = std::ranges::any_of(definitions_, [&](const std::string& each) {
          return trim(each).ends_with(" " + name);
        });
        if (!is_whole_value || !computed_) {
          add_alias(spelling, quoted ? std::optional(folder) : std::nullopt);
        }
      }
    }
  }

  std::string name_of(const Path& path) {
    const auto [entry, is_new] = names_.try_emplace(path.native());
    if (!is_new) {
      return entry->second;
    }
    if (names_.size() > most_source_files) {
      fail(ErrorCode::invalid_op, "cannot read {}: a source may reach at most {} files",
           path.native(), most_source_files);
    }
    const std::string home = (search_.home / "").native();
    const bool at_home = !search_.home.empty() && path.native().starts_with(home);
    std::string base =
        at_home ? "op/" + path.native().substr(home.size()) : "include/" + path.filename().native();
    // The name is put between quotes in an #include line.
    std::ranges::replace_if(base, [](char c) { return c == '"' || c == '\\' || c == '\n'; }, '_');
    std::string name = base;
    for (int copy = 2; !set_.paths.emplace(name, path).second; ++copy) {
      name = formatted("{}/{}", copy, base);
    }
    unread_.push_back(name);
    return entry->second = name;
  }

  /// For a name that cannot be rewritten where it stands: a file of that name includes the real
  /// one.
  void add_alias(const std::string& spelling, const std::optional<Path>& beside) {
    const auto name = reach(spelling, beside);
    if (!name) {
      set_.external.insert(spelling);
    } else if (*name != spelling) {
      const std::string line = formatted("#include \"{}\"\n", *name);
      std::string& alias = set_.files.emplace(spelling, line).first->second;
      if (alias != line) {
        alias =
            "#error macros give this name to two files. Write it in the #include line instead.\n";
      }
    }
  }

  void read(const std::string& name) {
    const Path path = set_.paths.at(name);
    const std::string text = search_.tree.read(path);
    bytes_ += text.size();
    if (bytes_ > most_source_bytes) {
      fail(ErrorCode::invalid_op, "cannot read {}: a source and its headers may total at most {}",
           path.native(), format_size(most_source_bytes));
    }
    IncludeScan scan = scan_includes(text);
    std::ranges::move(scan.definitions, std::back_inserter(definitions_));
    for (const std::string& computed : scan.computed_names) {
      computed_names_.emplace(computed, path.parent_path());
    }
    computed_ |= scan.computed;
    std::string rewritten;
    const char* copied = text.data();
    for (const HeaderName& header : scan.names) {
      const auto beside = header.quoted ? std::optional(path.parent_path()) : std::nullopt;
      if (header.use == HeaderName::Use::defined) {
        macro_values_.emplace_back(header.name, beside);
      } else if (header.use == HeaderName::Use::unfollowed) {
        rewritten.append(copied, header.name.begin()).append(unfollowed_mark);
        copied = header.name.begin();
      } else if (const auto target = reach(header.name, beside)) {
        rewritten.append(copied, header.name.begin() - 1).append(formatted("\"{}\"", *target));
        copied = header.name.end() + 1;
      } else {
        set_.external.emplace(header.name);
      }
    }
    set_.files[name] = rewritten.append(copied, text.data() + text.size());
  }

  const IncludeSearch& search_;
  SourceSet set_;
  std::map<std::string, std::string> names_;
  std::deque<std::string> unread_;
  std::deque<std::pair<std::string, std::optional<Path>>> macro_values_;
  Strings definitions_;
  /// What follows each `#include` that names no file, and the folder of the file that it is in.
  std::set<std::pair<std::string, Path>> computed_names_;
  bool computed_ = false;
  std::size_t bytes_ = 0;
};

}  // namespace

bool SourceSet::mentions(std::string_view text) const {
  return std::ranges::any_of(
      files, [&](const auto& file) { return file.second.find(text) != std::string::npos; });
}

std::string SourceSet::encode() const {
  return pack_fields({root, pack_fields({external.begin(), external.end()}), pack_pairs(files)});
}

SourceSet SourceSet::decode(std::string_view bytes) {
  const Strings fields = expect_fields(bytes, 3);
  const Strings external = expect_fields(fields[1], 0);
  SourceSet set{.root = fields[0],
                .files = unpack_pairs(fields[2]),
                .external = {external.begin(), external.end()}};
  set.digest = Digest::of(pack_pairs(set.files));
  set.paths.emplace(set.root, set.root);
  for (const auto& [name, text] : set.files) {
    set.paths.emplace(name, name);
  }
  return set;
}

SourceSet collect_sources(const Path& root, const IncludeSearch& search) {
  Collector collector(search);
  const auto name = collector.reach(root.native(), search.home);
  if (!name) {
    fail(ErrorCode::invalid_op, "there is no file {}", (search.home / root).native());
  }
  SourceSet set = collector.finish();
  set.root = *name;
  set.include_folders = search.include_folders;
  return set;
}

Digest digest_of_headers(const std::set<std::string>& names, const Paths& folders, Paths& read) {
  const IncludeSearch search{.include_folders = folders};
  Collector collector(search);
  Strings fields;
  for (const auto& name : names) {
    fields.push_back(collector.reach(name, std::nullopt).value_or(""));
  }
  const SourceSet headers = collector.finish();
  for (const auto& [name, path] : headers.paths) {
    read.push_back(path);
  }
  fields.push_back(headers.digest.hex());
  return Digest::of_fields(fields);
}

}  // namespace opforge::internal
