#include "builder/extension/inputs.hpp"

#include <algorithm>

#include "builder/extension/kernel_bodies.hpp"
#include "support/fields.hpp"
#include "support/hash.hpp"
#include "support/log.hpp"

namespace opforge::internal {

namespace {

constexpr char text_kind = 't';
constexpr char host_text_kind = 'h';
constexpr char installed_kind = 'i';
constexpr std::string_view absent_stamp = "i";
/// No file has it.
constexpr std::string_view doubtful_stamp = "t";

std::string stamp_of_bytes(char kind, std::string_view bytes) {
  return formatted("{}{}", kind, Digest::of(bytes).hex());
}

std::string present_stamp(char kind, const Path& path) {
  const auto status = status_of(path);
  if (!status) {
    return std::string(absent_stamp);
  }
  if (kind == installed_kind || !S_ISREG(status->st_mode)) {
    return formatted("{}{} {}.{}", installed_kind, status->st_size, status->st_mtim.tv_sec,
                     status->st_mtim.tv_nsec);
  }
  const std::string bytes = peek_file(path, status->st_size + 1);
  return stamp_of_bytes(kind, kind == text_kind ? bytes : without_kernel_bodies(bytes));
}

}  // namespace

void Inputs::add_text(const Path& path, std::string_view bytes) {
  stamps_[path] = stamp_of_bytes(text_kind, bytes);
}

void Inputs::add_host_text(const Path& path, std::string_view bytes) {
  stamps_[path] = stamp_of_bytes(host_text_kind, bytes);
}

void Inputs::add_installed(const Path& path) {
  if (!stamps_.contains(path)) {
    stamps_[path] = present_stamp(installed_kind, path);
  }
}

void Inputs::add_absent(const Path& path) {
  Path missing = path;
  while (missing.has_relative_path() && !status_of(missing.parent_path())) {
    missing = missing.parent_path();
  }
  stamps_.insert_or_assign(missing, std::string(absent_stamp));
}

void Inputs::add(const Inputs& others) {
  stamps_.insert(others.stamps_.begin(), others.stamps_.end());
}

void Inputs::add_text_read_since(const Path& path, std::filesystem::file_time_type start) {
  const std::string stamp = present_stamp(text_kind, path);
  std::error_code ignored;
  const auto written = std::filesystem::last_write_time(path, ignored);
  // A time yet to come is another machine's.
  const bool was_written = written >= start && written <= decltype(start)::clock::now();
  stamps_[path] = was_written ? std::string(doubtful_stamp) : stamp;
}

void Inputs::count_whole_texts(std::filesystem::file_time_type start) {
  for (const auto& [path, stamp] : stamps_) {
    if (stamp.starts_with(host_text_kind)) {
      add_text_read_since(path, start);
    }
  }
}

bool Inputs::are_current() const {
  return std::ranges::all_of(stamps_, [](const auto& entry) {
    const bool is_same = present_stamp(entry.second.at(0), entry.first) == entry.second;
    if (!is_same) {
      log_debug("{} has changed", entry.first);
    }
    return is_same;
  });
}

Paths Inputs::installed() const {
  Paths paths;
  for (const auto& [path, stamp] : stamps_) {
    if (stamp.starts_with(installed_kind) && stamp.size() > 1) {
      paths.emplace_back(path);
    }
  }
  return paths;
}

std::string Inputs::encode() const {
  return pack_pairs(stamps_);
}

Inputs Inputs::decode(std::string_view bytes) {
  Inputs inputs;
  inputs.stamps_ = unpack_pairs(bytes);
  return inputs;
}

}  // namespace opforge::internal
