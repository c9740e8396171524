#pragma once

#include <map>
#include <memory>
#include <optional>

#include "builder/generate/op_source.hpp"

namespace opforge::internal {

// What a built extension holds of its device code, in its section `.opforge`. It is a stored
// format. Format 1 is these fields (see `pack_fields`):
//
//   `opforge-module`, `1`, the module's name, the texts of all files, and then each unit
//
// A unit is the fields: its id, its name, its root, its external names, its files as pairs of a
// name and the index of a text, their paths as pairs, NVRTC's options, its facts, its instances,
// its images as pairs of an architecture and PTX, and `1` if it shares variables. An instance is
// the fields: the members below, in order. Readers ignore further fields of either.
inline constexpr const char* module_section = ".opforge";

/// A kernel with its template arguments, or a variable, as the host's compile found it.
struct Instance {
  /// Its mangled name, by which the module asks for it.
  std::string symbol;
  /// `ns::scale<float, 4>`.
  std::string name;
  /// Its address, in C++ that NVRTC reads. Empty if it is in the unit's images instead.
  std::string address;
  /// Where it is declared, as `path:line`.
  std::string place;
  bool is_variable = false;
  /// Of each parameter, or of the variable, with commas between.
  std::string sizes;
  /// The indexes of the unit's facts that are about its types.
  std::vector<std::size_t> facts;
};

/// The kernels and variables of one .cu file.
struct Instances {
  std::vector<Instance> list;
  /// How the host lays out types, each as a C++ condition: `sizeof(Pair) == 8`, or
  /// `OPFORGE_OFFSET(second, Pair) == 4`.
  Strings facts;
  /// It has variables, so its instances must be in one image.
  bool share_variables = false;

  [[nodiscard]] Strings encode() const;
  static Instances decode(const std::string& facts, const std::string& list,
                          const std::string& share_variables);
};

struct DeviceUnit {
  std::string id;
  std::shared_ptr<const OpSource> source;
  Instances instances;
  /// Clang's PTX of the instances that NVRTC cannot build, by the least architecture that runs it.
  std::map<int, std::string> images;

  /// What NVRTC compiles for these instances, which have addresses. Its entry has a line for each.
  [[nodiscard]] Variant variant_of(const std::vector<const Instance*>& group) const;
  /// The instances that are compiled with this one, itself among them.
  [[nodiscard]] std::vector<const Instance*> group_of(const Instance& instance) const;
  /// All that NVRTC may be asked for.
  [[nodiscard]] std::vector<Variant> variants() const;
};

/// The instances' names, from the entry of such a variant.
Strings names_in(std::string_view entry);

class ModuleContents {
 public:
  /// Throws unless the bytes are of a format that this release reads.
  explicit ModuleContents(std::string_view bytes);
  /// Nothing for a source, and for what is no program or library. Throws if it is of one without
  /// contents.
  static std::optional<std::vector<DeviceUnit>> units_in(const Path& module);
  static std::string encode(const std::string& name, const std::vector<DeviceUnit>& units);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] DeviceUnit unit(const std::string& id) const;

 private:
  std::string name_;
  Strings texts_;
  std::map<std::string, Strings> units_;
};

}  // namespace opforge::internal
