#include "builder/probe/arch_list.hpp"

#include <algorithm>
#include <tuple>

#include "support/error.hpp"

namespace opforge::internal {
namespace {

constexpr std::size_t longest_list = 4096;
/// Numbers between the newest known one and this may be GPUs still to come. Others are mistakes.
constexpr int largest_future_sm = 199;

struct Generation {
  std::string_view name;
  std::string_view list;
};

constexpr std::array<Generation, 16> generations = {{
    {"kepler", "3.5+ptx"},
    {"kepler+tesla", "3.7"},
    {"maxwell", "5.0 5.2+ptx"},
    {"maxwell+tegra", "5.3"},
    {"pascal", "6.0 6.1+ptx"},
    {"volta", "7.0+ptx"},
    {"volta+tegra", "7.2"},
    {"turing", "7.5+ptx"},
    {"ampere", "8.0 8.6+ptx"},
    {"ampere+tegra", "8.7"},
    {"ada", "8.9+ptx"},
    {"lovelace", "8.9+ptx"},
    {"hopper", "9.0+ptx"},
    {"blackwell", "10.0 10.3 12.0 12.1+ptx"},
    {"blackwell+tegra", "11.0"},
    {"rubin", "10.7+ptx"},
}};

constexpr std::array<std::pair<std::string_view, ArchSet>, 4> set_names = {
    {{"all", ArchSet::all},
     {"all-major", ArchSet::all_major},
     {"all_major", ArchSet::all_major},
     {"common", ArchSet::common}}};

/// Enough to give each GPU of a server or a desktop a cubin.
constexpr std::array common_sms = {50, 60, 70, 75, 80, 86, 89, 90, 100, 120};

Strings tokens_of(std::string_view text) {
  std::string plain(text);
  // What a list picks up when pasted from a web page: no-break spaces and typographic quotes.
  for (const auto* mark : {"\u00a0", "\u2018", "\u2019", "\u201c", "\u201d", "\ufeff"}) {
    plain = replace_all(plain, mark, " ");
  }
  const std::string spaced = join(split(plain, " \t\r\n;,:|\\\"'`[](){}"), " ");
  return split(replace_all(replace_all(spaced, " +", "+"), "+ ", "+"), " ");
}

bool strip_prefix(std::string_view& word, std::string_view prefix) {
  const bool found = word.starts_with(prefix);
  word.remove_prefix(found ? prefix.size() : 0);
  return found;
}

bool strip_suffix(std::string_view& word, std::string_view suffix) {
  const bool found = word.ends_with(suffix);
  word.remove_suffix(found ? suffix.size() : 0);
  return found;
}

/// `8.6`, `86`, `sm_86` or `compute_86`, with any suffix letter.
std::optional<Target> numbered_target(std::string_view word) {
  bool ptx = strip_prefix(word, "compute");
  if (ptx || strip_prefix(word, "sm")) {
    std::ignore = strip_prefix(word, "_") || strip_prefix(word, "-");
  }
  if (!strip_suffix(word, "-real") && strip_suffix(word, "-virtual")) {
    ptx = true;
  }
  std::string number(word);
  const auto last_digit = number.find_last_of("0123456789");
  if (last_digit != std::string::npos && last_digit >= 2 && number[last_digit - 1] == '.') {
    number.erase(last_digit - 1, 1);
  }
  const auto target = Target::from_name((ptx ? "compute_" : "sm_") + number);
  const bool plausible =
      target && (std::ranges::count(known_sms, target->sm) > 0 ||
                 (target->sm > known_sms.back() && target->sm <= largest_future_sm));
  return plausible ? target : std::nullopt;
}

/// `9` or `12`, which is what YAML leaves of 9.0 and 12.0.
std::optional<Target> whole_version(std::string_view word) {
  const auto digits = std::min(word.find_first_not_of("0123456789"), word.size());
  return digits == 0
             ? std::nullopt
             : numbered_target(formatted("{}.0{}", word.substr(0, digits), word.substr(digits)));
}

/// Adds what one lower-case token names. False if it names nothing.
bool add_token(std::string_view word, ArchList& list) {
  const bool with_ptx = strip_suffix(word, "+ptx");
  if (word == "native" || word == "auto") {
    list.native = true;
    return true;
  }
  for (const auto& [name, set] : set_names) {
    if (word == name) {
      list.sets.insert(set);
      return true;
    }
  }
  const auto* generation = std::ranges::find(generations, word, &Generation::name);
  if (generation != generations.end()) {
    for (const auto& member : split(generation->list, " ")) {
      add_token(member, list);
    }
  } else if (const auto target = numbered_target(word)) {
    list.targets.push_back(*target);
  } else if (const auto major = whole_version(word)) {
    list.targets.push_back(*major);
  } else {
    return false;
  }
  if (with_ptx) {
    list.targets.push_back({.sm = list.targets.back().sm, .format = Target::Format::ptx});
  }
  return true;
}

}  // namespace

ArchList parse_arch_list(std::string_view text, std::string_view origin) {
  if (text.size() > longest_list) {
    fail(ErrorCode::invalid_argument, "{} is longer than the limit of {} characters", origin,
         longest_list);
  }
  ArchList list;
  for (const auto& token : tokens_of(text)) {
    if (!add_token(to_lower(token), list)) {
      fail(ErrorCode::invalid_argument,
           "{} in {} is not a GPU architecture. Use forms such as 8.6, 9.0a, 10.0f, 12.0+PTX, "
           "sm_90, Ampere, all-major or native.",
           quote(token), origin);
    }
  }
  normalize(list.targets);
  return list;
}

Targets members_of(ArchSet set, const std::set<int>& sms) {
  Targets members;
  int newest_major = 0;
  for (const int sm : sms) {
    // As for nvcc, the oldest architecture counts as a major one.
    const bool is_major = sm % 10 == 0 || sm == *sms.begin();
    if (set == ArchSet::common ? std::ranges::count(common_sms, sm) > 0
                               : set == ArchSet::all || is_major) {
      members.push_back({.sm = sm});
      newest_major = is_major ? sm : newest_major;
    }
  }
  if (newest_major != 0) {
    members.push_back({.sm = newest_major, .format = Target::Format::ptx});
  }
  return members;
}

void normalize(Targets& targets) {
  std::ranges::sort(targets, {}, [](const Target& target) {
    return std::tuple(target.sm, target.format, target.scope);
  });
  const auto repeats = std::ranges::unique(targets);
  targets.erase(repeats.begin(), repeats.end());
}

}  // namespace opforge::internal
