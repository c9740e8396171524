#include "builder/generate/op_source.hpp"

#include <algorithm>

#include "builder/generate/feature_macros.hpp"
#include "builder/generate/options.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"

namespace opforge::internal {
namespace {

void add_variants(const KernelSpec& spec, std::size_t kernel, std::vector<Variant>& all) {
  std::vector<Variant> partial = {{.name = "", .entry = spec.entry, .kernel = kernel}};
  for (const Axis& axis : spec.axes) {
    std::vector<Variant> longer;
    for (const Variant& base : partial) {
      for (const AxisValue& value : axis.values) {
        longer.push_back({.name = base.name.empty() ? value.label : base.name + ", " + value.label,
                          .entry = replace_all(base.entry, "{" + axis.name + "}", value.code),
                          .kernel = kernel});
      }
    }
    partial = std::move(longer);
  }
  for (Variant& variant : partial) {
    variant.name = spec.axes.empty() ? spec.name : formatted("{}<{}>", spec.name, variant.name);
    all.push_back(std::move(variant));
  }
}

std::string without_spaces(std::string_view text) {
  return join(split(text, whitespace), "");
}

// A change to this text changes every request's key, and users' bundles would then miss.
std::string generated_source(const Request& request, const std::string& checks) {
  std::string source =
      formatted("// {}\n#define OPFORGE_SM {}\n", request.description(), request.target.sm);
  for (const auto& [name, value] :
       feature_macros(request.target, {request.headers->files, request.options, request.entry})) {
    source += formatted("#define {} {:d}\n", name, value);
  }
  if (request.kind == SourceKind::extension) {
    return source + formatted("#include \"{}\"\n{}", request.headers->root, checks);
  }
  return source + formatted("#include \"{}\"\n#line 1 \"{}\"\nusing OpforgeEntry = decltype({});\n",
                            request.headers->root, entry_file_name, request.address());
}

}  // namespace

OpSource::OpSource(IncludeSearch search, bool builtin)
    : manifest_path_(search.home / "op.toml"),
      kind_(builtin ? SourceKind::builtin : SourceKind::folder),
      manifest_text_(search.tree.read(manifest_path_, largest_manifest)),
      manifest_(parse_manifest(manifest_text_, manifest_path_)),
      options_(manifest_.options) {
  search.defines.insert(search.defines.begin(), manifest_.defines.begin(), manifest_.defines.end());
  add_defines(search);
  std::map<std::string, std::shared_ptr<const SourceSet>> by_file;
  for (const KernelSpec& spec : manifest_.kernels) {
    auto& sources = by_file[spec.source];
    try {
      if (!sources) {
        sources = std::make_shared<const SourceSet>(collect_sources(spec.source, search));
      }
    } catch (const Error& error) {
      fail(error.code(), "{}:{}: {}", manifest_path_.native(), spec.source_line, error.what());
    }
    add_variants(spec, sources_.size(), variants_);
    sources_.push_back(sources);
  }
}

OpSource::OpSource(SourceKind kind, const Path& root, IncludeSearch search, Strings options)
    : manifest_path_(search.home / root), kind_(kind), options_(std::move(options)) {
  // The name goes into a comment of the generated source.
  manifest_.name = (is_for_nvcc(kind) ? root.stem() : root).native().substr(0, 255);
  std::ranges::replace_if(manifest_.name, [](unsigned char byte) { return byte < ' '; }, '_');
  add_defines(search);
  add_only_source(collect_sources(root, search));
}

// The kind, the name, the op.toml or nothing, the options, and then each kernel's sources; or
// nothing for those that an earlier kernel has.
std::string OpSource::encode() const {
  Strings fields = {std::string(name_of(kind_)), name(), manifest_text_, pack_fields(options_)};
  for (auto each = sources_.begin(); each != sources_.end(); ++each) {
    fields.push_back(std::find(sources_.begin(), each, *each) == each ? (*each)->encode() : "");
  }
  return pack_fields(fields);
}

OpSource OpSource::decode(std::string_view bytes) {
  const Strings fields = expect_fields(bytes, 5);
  OpSource op(source_kind_named(fields[0]));
  op.options_ = expect_fields(fields[3], 0);
  check_options(op.options_);
  op.manifest_path_ = op.manifest_.name = fields[1];
  if (fields[2].empty()) {
    op.add_only_source(SourceSet::decode(fields[4]));
    return op;
  }
  op.manifest_text_ = fields[2];
  op.manifest_ = parse_manifest(op.manifest_text_, op.manifest_path_ /= "op.toml");
  std::map<std::string, std::shared_ptr<const SourceSet>> by_file;
  for (const KernelSpec& spec : op.manifest_.kernels) {
    const std::size_t field = 4 + op.sources_.size();
    auto& sources = by_file[spec.source];
    if (!sources) {
      sources = std::make_shared<const SourceSet>(
          SourceSet::decode(field < fields.size() ? fields[field] : ""));
    }
    add_variants(spec, op.sources_.size(), op.variants_);
    op.sources_.push_back(sources);
  }
  return op;
}

OpSource OpSource::of_module(std::string name, SourceSet sources, Strings options) {
  OpSource op(SourceKind::extension);
  check_options(options);
  op.options_ = std::move(options);
  op.manifest_path_ = sources.paths[sources.root];
  op.manifest_.name = std::move(name);
  op.add_only_source(std::move(sources));
  return op;
}

OpSource OpSource::with_defines(Strings defines) const {
  OpSource op = *this;
  Strings all;
  std::erase_if(op.options_, [&](const std::string& option) {
    if (option.starts_with("-D")) {
      all.push_back(option.substr(2));
    }
    return option.starts_with("-D") || std::ranges::any_of(defines, [&](const std::string& each) {
             return option == "-U" + each.substr(0, each.find('='));
           });
  });
  std::ranges::move(defines, std::back_inserter(all));
  for (const std::string& define : canonical_defines(all)) {
    op.options_.push_back("-D" + define);
  }
  return op;
}

OpSource OpSource::with_line_info() const {
  OpSource op = *this;
  op.has_line_info_ = true;
  return op;
}

void OpSource::add_only_source(SourceSet sources) {
  sources_.push_back(std::make_shared<const SourceSet>(std::move(sources)));
  arch_specific_ = std::ranges::any_of(
      split("wgmma. tcgen05. setmaxnreg. __CUDA_ARCH_FEAT_ __CUDA_ARCH_SPECIFIC__", " "),
      [&](const std::string& sign) { return mentions(sign); });
}

void OpSource::add_defines(IncludeSearch& search) {
  const std::set<std::string> undefined(search.undefines.begin(), search.undefines.end());
  search.defines = canonical_defines(search.defines);
  std::erase_if(search.defines, [&](const std::string& define) {
    return undefined.contains(define.substr(0, define.find('=')));
  });
  for (const auto& name : undefined) {
    options_.push_back("-U" + name);
  }
  for (const auto& define : search.defines) {
    options_.push_back("-D" + define);
  }
}

bool OpSource::mentions(std::string_view text) const {
  return std::ranges::any_of(sources_, [&](const auto& set) { return set->mentions(text); });
}

const Variant& OpSource::variant(std::string_view name) const {
  const std::string wanted = without_spaces(name);
  const auto found = std::ranges::find(
      variants_, wanted, [](const Variant& variant) { return without_spaces(variant.name); });
  if (found != variants_.end()) {
    return *found;
  }
  Strings kernels;
  for (const KernelSpec& spec : manifest_.kernels) {
    Strings axes;
    for (const Axis& axis : spec.axes) {
      Strings labels;
      std::ranges::transform(axis.values, std::back_inserter(labels), &AxisValue::label);
      axes.push_back(join(labels, "|"));
    }
    kernels.push_back(axes.empty() ? spec.name : formatted("{}<{}>", spec.name, join(axes, ", ")));
  }
  fail(ErrorCode::invalid_argument, "{} has no kernel {}. It has {}.", manifest_.name, quote(name),
       join(kernels, " and "));
}

std::optional<std::string> OpSource::obstacle(const Target& target) const {
  const Features present = target.features();
  for (const FeatureInfo& info : all_features) {
    if (manifest_.required.contains(info.feature) && !present.contains(info.feature)) {
      return formatted("it requires {}, which {} lacks. Use a GPU of compute capability {}{}.",
                       info.name, target.name(), capability_text(info.first_sm),
                       info.arch_specific ? "" : " or later");
    }
  }
  return std::nullopt;
}

Target OpSource::preferred(const Target& listed) const {
  const Target specific{.sm = listed.sm, .scope = Target::Scope::arch};
  const bool differs = code_path(specific) != code_path(listed) ||
                       (arch_specific_ && listed.scope == Target::Scope::portable &&
                        Target::from_name(specific.name()));
  return !listed.is_ptx() && differs ? specific : listed;
}

TargetChoices OpSource::choices(int sm) const {
  const Target first = preferred({.sm = sm});
  Targets runnable = runnable_targets(sm);
  std::ranges::stable_partition(runnable, [&](const Target& target) { return target == first; });
  TargetChoices choices;
  for (const Target& target : runnable) {
    if (!obstacle(target)) {
      // With no manifest, nothing says which targets give the same code.
      const bool as_good = has_manifest()
                               ? !target.is_ptx() && code_path(target) == code_path(first)
                               : target == first;
      (as_good ? choices.best : choices.fallback).push_back(target);
    }
  }
  return choices;
}

Request OpSource::request(const Variant& variant, const Target& target) const {
  Request request{
      .op = name(),
      .variant = variant.name,
      .target = target,
      .entry = variant.entry,
      .overload = variant.overload,
      .options = options_,
      .headers = sources_[variant.kernel],
      .entry_origin = formatted("{}({})", manifest_path_.native(),
                                has_manifest() ? manifest_.kernels[variant.kernel].entry_line : 0),
      .kind = kind_,
      .has_line_info = has_line_info_};
  request.source = generated_source(request, variant.checks);
  return request;
}

Digest OpSource::identity() const {
  Strings fields = {"op 1",
                    name(),
                    pack_fields(options_),
                    join(feature_names(manifest_.required), " "),
                    join(feature_names(manifest_.used), " "),
                    std::string(is_for_nvcc(kind_) ? name_of(kind_) : "")};
  for (const auto& sources : sources_) {
    fields.push_back(sources->root + sources->digest.hex());
  }
  for (const Variant& variant : variants_) {
    fields.push_back(pack_fields({variant.name, variant.entry}));
  }
  return Digest::of_fields(fields);
}

Features OpSource::code_path(const Target& target) const {
  Features path = target.features();
  std::erase_if(path, [&](Feature feature) {
    return !manifest_.required.contains(feature) && !manifest_.used.contains(feature);
  });
  return path;
}

}  // namespace opforge::internal
