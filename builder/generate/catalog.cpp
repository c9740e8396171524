#include "builder/generate/catalog.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace opforge::internal {
namespace {

/// The folder that the path is, or that its file is in.
Path folder_of_op(const Path& path, const Catalog& catalog) {
  if (is_folder(path)) {
    if (!status_of(path / "op.toml")) {
      fail(ErrorCode::invalid_op, "{} is not an op: it has no op.toml. Name a .cu file in it.{}",
           path.native(),
           catalog.find(path.native()) == nullptr
               ? ""
               : formatted(" For the built-in op, write {}{}.", builtin_prefix, path.native()));
    }
    return real_path(path);
  }
  if (!status_of(path)) {
    Strings names;
    for (const BuiltinOp& op : catalog.ops) {
      names.emplace_back(op.name);
    }
    fail(ErrorCode::invalid_argument, "{} is neither a built-in op ({}) nor a path that exists",
         quote(path.native()), join(names, ", "));
  }
  return real_path(path.has_parent_path() ? path.parent_path() : ".");
}

}  // namespace

const BuiltinOp* Catalog::find(std::string_view name) const {
  const auto op = std::ranges::find(ops, name, &BuiltinOp::name);
  return op == ops.end() ? nullptr : &*op;
}

std::shared_ptr<const OpSource> Catalog::open_builtin(std::string_view name) const {
  const BuiltinOp* op = find(name);
  if (op == nullptr) {
    fail(ErrorCode::invalid_argument, "{} is not a built-in op", quote(name));
  }
  if (op->on_host) {
    fail(ErrorCode::invalid_argument, "{} runs on the CPU, and has no kernels to generate or load",
         name);
  }
  const IncludeSearch search{.tree = SourceTree(files),
                             .home = Path("ops") / parts_of(*op).front(),
                             .include_folders = {"."}};
  return std::make_shared<const OpSource>(search, /*builtin=*/true);
}

const BuiltinOp* Catalog::meant_by(const std::string& name_or_path) const {
  if (name_or_path.starts_with(builtin_prefix)) {
    return find(std::string_view(name_or_path).substr(builtin_prefix.size()));
  }
  const BuiltinOp* op = find(name_or_path);
  return op != nullptr && (op->reserves_name || !status_of(name_or_path)) ? op : nullptr;
}

std::shared_ptr<const OpSource> Catalog::open(const std::string& name_or_path,
                                              const SourceOptions& options) const {
  if (name_or_path.find('\0') != std::string::npos) {
    fail(ErrorCode::invalid_argument, "{} is no path: it holds a zero byte", quote(name_or_path));
  }
  if (const BuiltinOp* op = meant_by(name_or_path)) {
    return open_builtin(op->name);
  }
  const SourceOptions checked = options.checked();
  const Path path = name_or_path;
  IncludeSearch search{.home = folder_of_op(path, *this),
                       .defines = checked.defines,
                       .undefines = checked.undefines};
  search.include_folders = {search.home};
  search.include_folders.insert(search.include_folders.end(), checked.include_folders.begin(),
                                checked.include_folders.end());
  if (!is_folder(path) && path.filename() != "op.toml") {
    search.without_frameworks = true;
    return std::make_shared<const OpSource>(SourceKind::file, path.filename(), std::move(search),
                                            checked.options);
  }
  if (!checked.options.empty()) {
    fail(ErrorCode::invalid_argument, "{} takes its options from its op.toml", name_or_path);
  }
  return std::make_shared<const OpSource>(std::move(search), /*builtin=*/false);
}

std::vector<std::shared_ptr<const OpSource>> Catalog::open_parts(
    const std::string& name_or_path, const SourceOptions& options) const {
  const BuiltinOp* op = meant_by(name_or_path);
  if (op == nullptr) {
    return {open(name_or_path, options)};
  }
  std::vector<std::shared_ptr<const OpSource>> parts;
  for (const auto& part : parts_of(*op)) {
    parts.push_back(open_builtin(part));
  }
  return parts;
}

std::shared_ptr<const OpSource> open_text(const std::string& name, std::string_view text,
                                          const std::map<std::string, std::string>& headers,
                                          const SourceOptions& options) {
  const SourceOptions checked = options.checked();
  Strings paths = {Path(name).lexically_normal()};
  for (const auto& [header, content] : headers) {
    paths.push_back(Path(header).lexically_normal());
  }
  std::set<std::string_view> taken;
  for (const auto& path : paths) {
    const auto is_control = [](unsigned char byte) { return byte < ' '; };
    if (!Path(path).has_filename() || std::ranges::any_of(path, is_control) ||
        !taken.insert(path).second) {
      fail(ErrorCode::invalid_argument,
           "{} cannot name a source or a header: each needs a file name of its own", quote(path));
    }
  }
  std::vector<EmbeddedFile> files = {{paths.front(), text}};
  for (const auto& [header, content] : headers) {
    files.push_back({paths[files.size()], content});
  }
  IncludeSearch search{.tree = SourceTree(files, /*and_disk=*/true),
                       .include_folders = {""},
                       .defines = checked.defines,
                       .undefines = checked.undefines};
  search.include_folders.insert(search.include_folders.end(), checked.include_folders.begin(),
                                checked.include_folders.end());
  return std::make_shared<const OpSource>(SourceKind::text, paths.front(), std::move(search),
                                          checked.options);
}

Strings parts_of(const BuiltinOp& op) {
  if (op.parts.empty() && !op.on_host) {
    return {std::string(op.name)};
  }
  return {op.parts.begin(), op.parts.end()};
}

}  // namespace opforge::internal
