#include "builder/prebuild/op_selection.hpp"

#include <algorithm>
#include <set>

#include "builder/extension/launched_instances.hpp"
#include "builder/generate/kernel_name.hpp"
#include "builder/generate/module_contents.hpp"
#include "builder/service/record.hpp"
#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

using Ops = std::vector<OpToBuild>;

/// Gives each op those of the named kernels that it has.
void choose_kernels(Ops& ops, const Strings& kernels) {
  for (OpToBuild& op : ops) {
    if (!op.source->is_builtin()) {
      op.variants.clear();
    }
  }
  for (const auto& kernel : kernels) {
    Strings refusals;
    std::size_t asked = 0;
    for (OpToBuild& op : ops) {
      try {
        if (!op.source->is_builtin()) {
          ++asked;
          op.variants.push_back(choose_variant(*op.source, op.outline, kernel));
        }
      } catch (const Error& error) {
        refusals.emplace_back(error.what());
      }
    }
    if (refusals.size() == asked) {
      throw Error(ErrorCode::invalid_argument, join(refusals, "\n"));
    }
  }
}

OpToBuild open_op(Resolver& resolver, std::shared_ptr<const OpSource> source, bool all_kernels) {
  OpToBuild op{.source = std::move(source)};
  op.variants = op.source->variants();
  if (!op.source->has_manifest()) {
    op.outline = outline_with_instances(resolver, *op.source);
    op.variants = variants_in(*op.source, *op.outline);
    if (const Strings idle = idle_templates(*op.outline); all_kernels && !idle.empty()) {
      op.variants.push_back(templates_variant());
      warn_once(op.source->identity().hex(),
                formatted("{} has no instance of {}, so that is only parsed. To build one, name it "
                          "with --kernel.",
                          op.source->name(), join(idle, ", ")));
    }
  }
  return op;
}

OpToBuild with_outline(Resolver& resolver, RecordedOp recorded) {
  OpToBuild op{.source = std::move(recorded.source), .variants = recorded.variants};
  if (op.source->kind() == SourceKind::file) {
    op.outline = outline_of(resolver, *op.source, OutlineDepth::instances);
  } else if (op.source->kind() == SourceKind::text) {
    try {
      op.outline = outline_of(resolver, *op.source, OutlineDepth::instances);
      // A run that had no outline may have named a kernel otherwise than it will with this one.
      for (const Variant& variant : recorded.variants) {
        op.variants.push_back(choose_variant(*op.source, op.outline, variant.name));
      }
    } catch (const Error& error) {
      log_debug("{} has no outline: {}", op.source->name(), error.what());
      op.outline.reset();
    }
  }
  return op;
}

/// False if the path is not that of a built extension.
bool add_module(const std::string& path, const PrebuildOptions& options, Ops& ops) {
  const auto units = ModuleContents::units_in(path);
  if (!units) {
    return false;
  }
  if (!options.source.empty() || !options.kernels.empty()) {
    fail(ErrorCode::invalid_argument,
         "{} is a built extension, and takes no -I, -D, --option or --kernel", path);
  }
  for (const DeviceUnit& unit : *units) {
    ops.push_back({unit.source, unit.variants()});
  }
  return true;
}

}  // namespace

Ops select_ops(Resolver& resolver, const Catalog& catalog, const PrebuildOptions& options) {
  Strings names = options.ops;
  for (const BuiltinOp& op : catalog.ops) {
    if (options.all && environment_flag(op.build_variable, true)) {
      names.push_back(formatted("{}{}", builtin_prefix, op.name));
    }
  }
  if (names.empty() && options.records.empty()) {
    fail(ErrorCode::invalid_argument, "there is nothing to build: {}",
         options.all ? "DS_BUILD_<OP>=0 switches off every op"
                     : "name an op or a path, or pass --all or --from");
  }
  const auto is_builtin = [&](const std::string& name) {
    return catalog.meant_by(name) != nullptr;
  };
  if (std::ranges::all_of(names, is_builtin) &&
      !(options.source.empty() && options.kernels.empty())) {
    fail(ErrorCode::invalid_argument,
         "-I, -D, --option and --kernel apply to ops given by path, and none is given");
  }
  Ops ops;
  std::set<Digest> opened;
  for (const auto& name : names) {
    if (!is_builtin(name) && add_module(name, options, ops)) {
      continue;
    }
    for (const auto& part : catalog.open_parts(name, options.source)) {
      if (opened.insert(part->identity()).second) {
        ops.push_back(open_op(resolver, part, options.kernels.empty()));
      }
    }
  }
  if (!options.kernels.empty()) {
    choose_kernels(ops, options.kernels);
  }
  for (const Path& record : options.records) {
    for (RecordedOp& op : read_record(record, catalog)) {
      ops.push_back(with_outline(resolver, std::move(op)));
    }
  }
  return ops;
}

}  // namespace opforge::internal
