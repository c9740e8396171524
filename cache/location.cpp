#include "cache/location.hpp"

#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "support/environment.hpp"
#include "support/error.hpp"

namespace opforge::internal {

std::optional<std::string> distrust(const Path& folder, bool check_owner) {
  const auto status = status_of(folder);
  if (!status || !S_ISDIR(status->st_mode)) {
    return std::nullopt;
  }
  if ((status->st_mode & S_IWOTH) != 0) {
    return formatted("any user can write to {}", folder.native());
  }
  if (check_owner && status->st_uid != 0 && status->st_uid != ::geteuid()) {
    return formatted("{} belongs to another user (uid {})", folder.native(), status->st_uid);
  }
  return std::nullopt;
}

bool is_on_network(const Path& folder) {
  constexpr std::array<std::uint32_t, 13> network_types = {
      0x00006969,  // NFS
      0x0BD00BD0,  // Lustre
      0x47504653,  // GPFS
      0x19830326,  // BeeGFS
      0x00C36400,  // Ceph
      0xAAD7AAEA,  // PanFS
      0x18031977,  // WekaFS
      0x5346414F,  // AFS
      0x0000517B,  // SMB
      0xFE534D42,  // SMB2
      0xFF534D42,  // CIFS
      0x01021997,  // 9P
      0x65735546,  // FUSE, which is how most others are mounted
  };
  struct statfs status{};
  return ::statfs(folder.c_str(), &status) == 0 &&
         std::ranges::count(network_types, static_cast<std::uint32_t>(status.f_type)) > 0;
}

Path private_folder() {
  return environment_path("TMPDIR").value_or("/tmp") / formatted("opforge-{}", ::geteuid());
}

bool private_folder_is_sound() {
  FileStatus status{};
  return ::lstat(private_folder().c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

void make_private_folder() {
  const Path folder = private_folder();
  if (::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) {
    fail_io("create the folder", folder.native());
  }
  if (!private_folder_is_sound()) {
    fail(ErrorCode::io, "{} is not a folder private to this user", folder.native());
  }
}

}  // namespace opforge::internal
