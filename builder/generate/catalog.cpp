#include "builder/generate/catalog.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace opforge::internal {
namespace {

Path folder_of_op(const Path& path, std::span<const BuiltinOp> builtins) {
  if (is_folder(path)) {
    if (!status_of(path / "op.toml")) {
      fail(ErrorCode::invalid_op, "{} is not an op: it has no op.toml", path.native());
    }
    return real_path(path);
  }
  if (!status_of(path)) {
    Strings names;
    for (const BuiltinOp& op : builtins) {
      names.emplace_back(op.name);
    }
    fail(ErrorCode::invalid_argument, "{} is neither a built-in op ({}) nor a path that exists",
         quote(path.native()), join(names, ", "));
  }
  if (path.filename() != "op.toml") {
    fail(ErrorCode::invalid_op, "{} is not an op. Name a folder that has an op.toml.",
         path.native());
  }
  return real_path(path.has_parent_path() ? path.parent_path() : ".");
}

}  // namespace

std::shared_ptr<const OpSource> Catalog::open(const std::string& name_or_path,
                                              const Paths& include_folders,
                                              const Strings& defines) const {
  if (runs_on_host(name_or_path)) {
    fail(ErrorCode::invalid_argument, "{} runs on the CPU, and has no kernels to generate or load",
         name_or_path);
  }
  if (contains(name_or_path)) {
    const IncludeSearch search{
        .tree = SourceTree(files), .home = Path("ops") / name_or_path, .include_folders = {"."}};
    return std::make_shared<const OpSource>(search, /*builtin=*/true);
  }
  for (const Path& folder : include_folders) {
    if (!is_folder(folder)) {
      fail(ErrorCode::invalid_argument, "there is no include folder {}", quote(folder.native()));
    }
  }
  IncludeSearch search{.home = folder_of_op(name_or_path, ops), .defines = defines};
  search.include_folders = {search.home};
  search.include_folders.insert(search.include_folders.end(), include_folders.begin(),
                                include_folders.end());
  return std::make_shared<const OpSource>(std::move(search), /*builtin=*/false);
}

bool Catalog::contains(std::string_view name) const {
  return std::ranges::count(ops, name, &BuiltinOp::name) > 0;
}

bool Catalog::runs_on_host(std::string_view name) const {
  return std::ranges::any_of(ops,
                             [&](const BuiltinOp& op) { return op.on_host && op.name == name; });
}

}  // namespace opforge::internal
