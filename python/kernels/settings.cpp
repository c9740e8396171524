#include "python/kernels/settings.hpp"

#include <array>
#include <string>

#include "python/kernels/packer.hpp"

namespace opforge::python {
namespace {

std::int64_t integer_of(nb::handle value, std::string_view name) {
  std::int64_t number = 0;
  if (!nb::try_cast(value, number, /*convert=*/false) &&
      (PyIndex_Check(value.ptr()) == 0 || !nb::try_cast(value, number))) {
    throw nb::type_error(
        (std::string(name) + " takes integers, and was given " + nb::repr(value).c_str()).c_str());
  }
  return number;
}

Dim3 extent_of(nb::handle value, std::string_view name) {
  if (is_plain_number(value) ||
      (!nb::isinstance<nb::tuple>(value) && !nb::isinstance<nb::list>(value))) {
    return integer_of(value, name);
  }
  std::array<std::int64_t, 3> sizes = {1, 1, 1};
  const std::size_t count = nb::len(value);
  if (count == 0 || count > sizes.size()) {
    throw nb::value_error((std::string(name) + " takes one to three integers").c_str());
  }
  for (std::size_t axis = 0; axis < count; ++axis) {
    sizes[axis] = integer_of(value[axis], name);
  }
  return {sizes[0], sizes[1], sizes[2]};
}

void read_shared_bytes(nb::handle value, LaunchSettings& settings) {
  const std::int64_t bytes = integer_of(value, "shared_bytes");
  if (bytes < 0) {
    throw nb::value_error("shared_bytes cannot be negative");
  }
  settings.config.shared_bytes = bytes;
}

bool flag_of(nb::handle value) {
  return static_cast<bool>(nb::bool_(value));
}

constexpr auto keywords = std::to_array<SettingKeyword>({
    {"grid", [](auto value, auto& to) { to.config.grid = extent_of(value, "grid"); }},
    {"block", [](auto value, auto& to) { to.config.block = extent_of(value, "block"); }},
    {"stream", [](auto value, auto& to) { to.stream = value; }},
    {"device", [](auto value, auto& to) { to.config.device = device_of(value); }},
    {"strided", [](auto value, auto& to) { to.strided = flag_of(value); }},
    {"cluster",
     [](auto value, auto& to) {
       to.config.cluster = value.is_none() ? Dim3() : extent_of(value, "cluster");
     }},
    {"cooperative", [](auto value, auto& to) { to.config.cooperative = flag_of(value); }},
    {"shared_bytes", read_shared_bytes},
});

static_assert(keywords[reserved_keywords - 1].name == "shared_bytes", "a new keyword goes last");

}  // namespace

std::span<const SettingKeyword> tuned_keywords() {
  static_assert(keywords[2].name == "stream" && keywords[4].name == "strided");
  return std::span(keywords).subspan(2, 3);
}

std::span<const SettingKeyword> setting_keywords() {
  return keywords;
}

}  // namespace opforge::python
