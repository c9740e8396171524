#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <string_view>

#include "opforge/launch.hpp"

// The keywords of a launch that are not the kernel's own, such as `grid`.

namespace opforge::python {

struct LaunchSettings {
  Launch config;
  nanobind::handle stream = Py_None;
  bool strided = false;
};

struct SettingKeyword {
  std::string_view name;
  void (*read)(nanobind::handle value, LaunchSettings& settings);
};

/// So many keywords come first in the table, and mean a setting whatever the kernel declares.
///
/// This never grows, or a new keyword would hide a user's parameter. Each later keyword is read
/// once the kernel is loaded, and only if that has no parameter or template parameter of its name.
inline constexpr std::size_t reserved_keywords = 8;

/// Those that a tuned launch takes: `stream`, `device` and `strided`. Its choice gives the rest.
std::span<const SettingKeyword> tuned_keywords();

/// A new keyword goes last.
std::span<const SettingKeyword> setting_keywords();

}  // namespace opforge::python
