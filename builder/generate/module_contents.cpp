#include "builder/generate/module_contents.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "support/elf.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"

namespace opforge::internal {

namespace {

constexpr std::string_view module_mark = "opforge-module";
constexpr std::string_view module_format = "1";
constexpr std::size_t fields_before_units = 4;

// A change to the checks' text changes every request's key, and users' bundles would then miss.
constexpr std::string_view checks_opening = R"(#line 1 "the host's layout"
template <class P, P> struct opforge_offset;
template <class T, class M, M T::*member> struct opforge_offset<M T::*, member> {
  static constexpr unsigned long value = __INTADDR__(&(((T*)0)->*member));
};
#define OPFORGE_OFFSET(m, ...) opforge_offset<decltype(&__VA_ARGS__::m), &__VA_ARGS__::m>::value
template <unsigned long...> struct opforge_sizes {};
template <class... P> __device__ opforge_sizes<sizeof(P)...> opforge_sizes_of(void (*)(P...));
template <class V> __device__ opforge_sizes<sizeof(V)> opforge_sizes_of(V*, ...);
template <class A, class B> constexpr bool opforge_same = false;
template <class A> constexpr bool opforge_same<A, A> = true;
)";

/// An explicit instantiation may name private members.
std::string check_of(std::size_t number, std::string_view condition, std::string message) {
  std::erase_if(message, [](char each) { return each == '"' || each == '\\'; });
  return formatted(
      "template <bool Holds> struct opforge_check{0} {{ static_assert(Holds, \"on the host, but "
      "not on the GPU, {1}\"); }};\ntemplate struct opforge_check{0}<({2})>;\n",
      number, message, condition);
}

std::size_t index_below(std::size_t count, std::string_view text) {
  const auto index = parse_integer(text);
  if (!index || *index < 0 || std::cmp_greater_equal(*index, count)) {
    fail(ErrorCode::io, "the module's device code is damaged. Build the module again.");
  }
  return *index;
}

}  // namespace

Strings Instances::encode() const {
  Strings packed;
  for (const Instance& each : list) {
    Strings indexes;
    for (const std::size_t fact : each.facts) {
      indexes.push_back(std::to_string(fact));
    }
    packed.push_back(pack_fields({each.symbol, each.name, each.address, each.place,
                                  each.is_variable ? "1" : "", each.sizes, join(indexes, " ")}));
  }
  return {pack_fields(facts), pack_fields(packed), share_variables ? "1" : ""};
}

Instances Instances::decode(const std::string& facts, const std::string& list,
                            const std::string& share_variables) {
  Instances all{.facts = expect_fields(facts, 0), .share_variables = share_variables == "1"};
  for (const std::string& packed : expect_fields(list, 0)) {
    const Strings fields = expect_fields(packed, 7);
    all.list.push_back({fields[0], fields[1], fields[2], fields[3], fields[4] == "1", fields[5]});
    for (const std::string& index : split(fields[6], " ")) {
      all.list.back().facts.push_back(index_below(all.facts.size(), index));
    }
  }
  return all;
}

Variant DeviceUnit::variant_of(const std::vector<const Instance*>& group) const {
  Strings addresses;
  std::set<std::string> facts;
  std::string checks(checks_opening);
  for (const Instance* instance : group) {
    checks +=
        check_of(addresses.size(),
                 formatted("opforge_same<decltype(opforge_sizes_of({}{})), opforge_sizes<{}>>",
                           instance->address, instance->is_variable ? ", 0" : "", instance->sizes),
                 formatted("{} takes {} bytes", instance->name, instance->sizes));
    addresses.push_back(instance->address);
    for (const std::size_t fact : instance->facts) {
      facts.insert(instances.facts[fact]);
    }
  }
  for (std::size_t number = addresses.size(); const std::string& fact : facts) {
    checks += check_of(number++, fact, fact);
  }
  const std::string& first = group.front()->name;
  return {.name = group.size() == 1 ? first : formatted("{} and {} more", first, group.size() - 1),
          .entry = join(addresses, "\n"),
          .checks = checks};
}

std::vector<const Instance*> DeviceUnit::group_of(const Instance& instance) const {
  if (!instances.share_variables) {
    return {&instance};
  }
  std::vector<const Instance*> group;
  group.reserve(instances.list.size());
  for (const Instance& each : instances.list) {
    group.push_back(&each);
  }
  return group;
}

std::vector<Variant> DeviceUnit::variants() const {
  std::vector<Variant> all;
  for (const Instance& each : instances.list) {
    if (!each.address.empty() && (all.empty() || !instances.share_variables)) {
      all.push_back(variant_of(group_of(each)));
    }
  }
  return all;
}

Strings names_in(std::string_view entry) {
  constexpr std::string_view after_cast = ")>(&";
  Strings names = split(entry, "\n");
  for (std::string& name : names) {
    const std::size_t start = name.find(after_cast) + after_cast.size();
    name = name.starts_with('&') ? name.substr(1) : name.substr(start, name.size() - start - 1);
  }
  return names;
}

ModuleContents::ModuleContents(std::string_view bytes) {
  const Strings fields = unpack_fields(bytes).value_or(Strings{});
  if (fields.size() < 2 || fields[0] != module_mark) {
    fail(ErrorCode::io, "the module's device code is damaged. Build the module again.");
  }
  if (fields[1] != module_format || fields.size() < fields_before_units) {
    fail(ErrorCode::io,
         "the module is of format {}, and opforge {} reads format {}. Upgrade opforge.",
         quote(fields[1]), OPFORGE_VERSION, module_format);
  }
  name_ = fields[2];
  texts_ = expect_fields(fields[3], 0);
  for (std::size_t at = fields_before_units; at < fields.size(); ++at) {
    Strings unit = expect_fields(fields[at], 11);
    const std::string id = unit[0];
    units_.emplace(id, std::move(unit));
  }
}

std::optional<std::vector<DeviceUnit>> ModuleContents::units_in(const Path& module) {
  if (module.extension().native().starts_with(".cu") || peek_file(module, 4) != "\177ELF") {
    return std::nullopt;
  }
  const auto bytes = read_section(module, module_section);
  if (!bytes) {
    fail(ErrorCode::invalid_argument, "{} has no device code that opforge built", module.native());
  }
  const ModuleContents contents(*bytes);
  std::vector<DeviceUnit> units;
  units.reserve(contents.units_.size());
  for (const auto& [id, fields] : contents.units_) {
    units.push_back(contents.unit(id));
  }
  return units;
}

std::string ModuleContents::encode(const std::string& name, const std::vector<DeviceUnit>& units) {
  Strings fields = {std::string(module_mark), std::string(module_format), name, ""};
  Strings texts;
  std::map<std::string_view, std::size_t> indexes;
  for (const DeviceUnit& unit : units) {
    const SourceSet& sources = unit.source->sources();
    std::map<std::string, std::string> files;
    for (const auto& [file, text] : sources.files) {
      const auto [entry, is_new] = indexes.emplace(text, texts.size());
      if (is_new) {
        texts.push_back(text);
      }
      files[file] = std::to_string(entry->second);
    }
    std::map<std::string, std::string> images;
    for (const auto& [sm, image] : unit.images) {
      images[std::to_string(sm)] = image;
    }
    const Strings instances = unit.instances.encode();
    fields.push_back(
        pack_fields({unit.id, unit.source->name(), sources.root,
                     pack_fields({sources.external.begin(), sources.external.end()}),
                     pack_pairs(files), pack_pairs({sources.paths.begin(), sources.paths.end()}),
                     pack_fields(unit.source->options()), instances[0], instances[1],
                     pack_pairs(images), instances[2]}));
  }
  fields[3] = pack_fields(texts);
  return pack_fields(fields);
}

DeviceUnit ModuleContents::unit(const std::string& id) const {
  const auto found = units_.find(id);
  if (found == units_.end()) {
    fail(ErrorCode::io, "the module's device code is damaged. Build the module again.");
  }
  const Strings& fields = found->second;
  const Strings external = expect_fields(fields[3], 0);
  const auto paths = unpack_pairs(fields[5]);
  SourceSet sources{.root = fields[2],
                    .files = unpack_pairs(fields[4]),
                    .external = {external.begin(), external.end()},
                    .paths = {paths.begin(), paths.end()}};
  for (auto& [file, text] : sources.files) {
    text = texts_[index_below(texts_.size(), text)];
  }
  sources.digest = Digest::of(pack_pairs(sources.files));
  DeviceUnit unit{.id = id,
                  .source = std::make_shared<const OpSource>(OpSource::of_module(
                      fields[1], std::move(sources), expect_fields(fields[6], 0))),
                  .instances = Instances::decode(fields[7], fields[8], fields[10])};
  for (auto& [sm, image] : unpack_pairs(fields[9])) {
    unit.images[static_cast<int>(parse_integer(sm).value_or(0))] = std::move(image);
  }
  return unit;
}

}  // namespace opforge::internal
