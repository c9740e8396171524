#include "python/kernels/records.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "api/access.hpp"

namespace opforge::python {
namespace {

using detail::Slot;

/// As `opforge._records.Slot`.
nb::object described(nb::handle records, const Slot& slot) {
  nb::list members;
  for (const Slot& member : slot.members) {
    members.append(described(records, member));
  }
  const std::string_view scalar = slot.is_pointer ? "uint64" : detail::Access::name_of(slot.scalar);
  return records.attr("Slot")(slot.name, slot.type, slot.offset, slot.size, scalar, slot.length,
                              members);
}

}  // namespace

std::string RecordChecker::difference(const Slot& slot, nb::handle value) {
  if (slot.members.empty() || nb::isinstance<nb::bytes>(value)) {
    return "";
  }
  const nb::object type = nb::getattr(value, "dtype", value.type());
  if (const nb::object known = suited_[&slot];
      known.is_valid() && (known.is(type) || (known.type().is(type.type()) && known.equal(type)))) {
    return "";
  }
  const nb::object records = nb::module_::import_("opforge._records");
  auto found = nb::cast<std::string>(records.attr("difference")(described(records, slot), type));
  if (found.empty()) {
    suited_[&slot] = type;
  }
  return found;
}

std::string difference_in_order(const Slot& slot, nb::handle array) {
  std::vector<std::string> names;
  nb::try_cast(nb::getattr(nb::getattr(array, "dtype", nb::none()), "names", nb::none()), names);
  for (std::size_t field = 0; field < names.size(); ++field) {
    const std::size_t member =
        std::ranges::find(slot.members, names[field], &Slot::name) - slot.members.begin();
    if (member < slot.members.size() && member != field) {
      return "'" + names[field] + "' is field " + std::to_string(field + 1) +
             " there, and member " + std::to_string(member + 1) + " of the struct";
    }
  }
  return "";
}

}  // namespace opforge::python
