#include "builder/tune/space.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "builder/generate/options.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"

namespace opforge::internal {
namespace {

[[noreturn]] void refuse(const TuningPlan& plan, const std::string& cause) {
  fail(ErrorCode::invalid_argument, "cannot tune {}: {}", plan.kernel.substr(0, 200), cause);
}

void check_distinct(const TuningPlan& plan, const Strings& names, std::string_view where) {
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) {
      refuse(plan, formatted("{} is twice in {}", quote(name), where));
    }
  }
}

void check_axis(const TuningPlan& plan, const TuningPlan::Axis& axis, const OpSource& op) {
  if (!is_identifier(axis.name)) {
    refuse(plan, formatted("{} cannot name an axis: it is no identifier", quote(axis.name)));
  }
  if (axis.values.empty()) {
    refuse(plan, formatted("the axis '{}' has no values", axis.name));
  }
  check_distinct(plan, axis.values, formatted("the axis '{}'", axis.name));
  if (!axis.is_define) {
    return;
  }
  if (!op.mentions(axis.name)) {
    refuse(plan, formatted("{} does not use the macro '{}'", op.name(), axis.name));
  }
  for (const std::string& value : axis.values) {
    checked_define(formatted("{}={}", axis.name, value));
  }
}

void check_amount(const TuningPlan& plan, double value, const char* name) {
  if (!std::isfinite(value) || value < 0) {
    refuse(plan, formatted("its {} must be a number that is not negative, and is {}", name, value));
  }
}

}  // namespace

Space::Space(TuningPlan plan, const OpSource& op)
    : plan_(std::move(plan)), key_names_(plan_.key), strides_(plan_.axes.size()) {
  Strings names;
  for (std::size_t axis = plan_.axes.size(); axis-- > 0;) {
    strides_[axis] = size_;
    size_ *= plan_.axes[axis].values.size();
    if (size_ > most_candidates) {
      refuse(plan_, formatted("its axes have over {} combinations", most_candidates));
    }
    check_axis(plan_, plan_.axes[axis], op);
    names.push_back(plan_.axes[axis].name);
  }
  check_distinct(plan_, names, "its axes");
  if (const std::string name = kernel_name(0); name.find('{') != std::string::npos) {
    refuse(plan_,
           formatted("it has no axis {}", quote(split(name.substr(name.find('{')), "}")[0] + "}")));
  }
  key_names_.insert(key_names_.end(), plan_.bucketed.begin(), plan_.bucketed.end());
  check_distinct(plan_, key_names_, "its key");
  if (key_names_.size() > TuningKey().size()) {
    refuse(plan_, formatted("its key has over {} parameters", TuningKey().size()));
  }
  check_amount(plan_, plan_.tolerance.value_or(0), "tolerance");
  check_amount(plan_, plan_.budget_seconds, "budget");
}

std::optional<std::string_view> Space::value(std::size_t candidate, std::string_view axis) const {
  const auto found = std::ranges::find(plan_.axes, axis, &TuningPlan::Axis::name);
  if (found == plan_.axes.end()) {
    return std::nullopt;
  }
  return found->values[place(candidate, found - plan_.axes.begin())];
}

std::vector<std::pair<std::string, std::string>> Space::choice(std::size_t candidate) const {
  std::vector<std::pair<std::string, std::string>> values;
  values.reserve(plan_.axes.size());
  for (std::size_t axis = 0; axis < plan_.axes.size(); ++axis) {
    values.emplace_back(plan_.axes[axis].name, plan_.axes[axis].values[place(candidate, axis)]);
  }
  return values;
}

std::string Space::kernel_name(std::size_t candidate) const {
  std::string name = plan_.kernel;
  for (const auto& [axis, value] : choice(candidate)) {
    name = replace_all(name, formatted("{{{}}}", axis), value);
  }
  return name;
}

Strings Space::defines(std::size_t candidate) const {
  Strings all;
  for (std::size_t axis = 0; axis < plan_.axes.size(); ++axis) {
    if (const auto& [name, values, is_define] = plan_.axes[axis]; is_define) {
      all.push_back(formatted("{}={}", name, values[place(candidate, axis)]));
    }
  }
  return all;
}

bool Space::are_neighbours(std::size_t first, std::size_t second) const {
  int differences = 0;
  for (std::size_t axis = 0; axis < plan_.axes.size(); ++axis) {
    differences += place(first, axis) == place(second, axis) ? 0 : 1;
  }
  return differences == 1;
}

TuningKey Space::rounded(TuningKey key) const {
  constexpr std::int64_t largest_power = std::int64_t{1} << 62;
  for (std::size_t index = plan_.key.size(); index < key_names_.size(); ++index) {
    if (key[index] > 0 && key[index] < largest_power) {
      key[index] = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(key[index])));
    }
  }
  return key;
}

std::vector<std::pair<std::string, std::int64_t>> Space::named(const TuningKey& key) const {
  std::vector<std::pair<std::string, std::int64_t>> values;
  values.reserve(key_names_.size());
  for (std::size_t index = 0; index < key_names_.size(); ++index) {
    values.emplace_back(key_names_[index], key[index]);
  }
  return values;
}

Digest Space::identity(const OpSource& op, const std::string& gpu, const TuningKey& key,
                       std::span<const std::size_t> allowed, bool has_reference) const {
  Strings axes;
  for (const auto& [name, values, is_define] : plan_.axes) {
    axes.push_back(pack_fields({name, pack_fields(values), is_define ? "define" : ""}));
  }
  Strings values;
  for (const auto& [name, value] : named(key)) {
    values.push_back(formatted("{}={}", name, value));
  }
  std::string numbers;
  for (const std::size_t candidate : allowed) {
    numbers += std::to_string(candidate) + " ";
  }
  // Another check may refuse the winner, and a longer search may find a better one.
  const std::string method = formatted("{:d} {:g} {:g}", has_reference,
                                       plan_.tolerance.value_or(-1), plan_.budget_seconds);
  return Digest::of_fields({"tuning 1", op.identity().hex(),
                            join(split(plan_.kernel, whitespace), ""), pack_fields(axes), numbers,
                            gpu, pack_fields(values), pack_fields(plan_.bucketed),
                            pack_fields(plan_.scratch), plan_.settings, method});
}

}  // namespace opforge::internal
