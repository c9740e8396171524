#include "builder/settings.hpp"

#include "builder/probe/installation.hpp"
#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

std::optional<Path> cache_folder() {
  if (auto folder = environment_path("OPFORGE_CACHE_DIR")) {
    return folder;
  }
  if (const auto caches = environment_path("XDG_CACHE_HOME")) {
    return *caches / "opforge";
  }
  // A home that does not exist is not ours to create.
  const auto home = environment_path("HOME");
  return home && is_folder(*home) ? std::optional(*home / ".cache/opforge") : std::nullopt;
}

std::optional<std::chrono::milliseconds> duration_in(const char* variable) {
  const auto text = environment_text(variable);
  const auto duration = parse_duration(text.value_or(""));
  if (text && !duration) {
    warn_once(variable, formatted("ignoring {}={}: write a time like 0.5s, 90 or 7d.", variable,
                                  quote(*text)));
  }
  return duration;
}

RemoteSettings remote_at(const std::string& url) {
  RemoteSettings remote{.address = RedisAddress::parse(url),
                        .secret = environment_secret("OPFORGE_REMOTE_SECRET").value_or(""),
                        .read_only = environment_flag("OPFORGE_REMOTE_READ_ONLY", false)};
  if (remote.secret.empty()) {
    throw Error(ErrorCode::invalid_argument,
                "what comes from it gets executed, so it needs OPFORGE_REMOTE_SECRET too");
  }
  remote.timeout = duration_in("OPFORGE_REMOTE_TIMEOUT").value_or(remote.timeout);
  remote.lifetime = std::chrono::ceil<std::chrono::seconds>(
      duration_in("OPFORGE_REMOTE_TTL").value_or(remote.lifetime));
  remote.lease = duration_in("OPFORGE_TEST_LEASE").value_or(remote.lease);
  return remote;
}

}  // namespace

Settings Settings::from_environment() {
  Settings settings;
  settings.cache.folder = cache_folder();
  settings.cache.trust_shared = environment_flag("OPFORGE_TRUST_SHARED", false);
  if (const auto text = environment_text("OPFORGE_CACHE_SIZE")) {
    if (const auto size = parse_size(*text)) {
      settings.cache.capacity = *size;
    } else {
      settings.cache_size_problem = formatted(
          "OPFORGE_CACHE_SIZE={} is not a size. Write it like 500M or 2 GiB.", quote(*text));
    }
  }
  settings.bundles = environment_paths("OPFORGE_PREBUILT");
  if (const Path own = installation_folder() / "prebuilt"; is_folder(own)) {
    settings.bundles.push_back(own);
  }
  const bool no_nvrtc = to_lower(environment_text("OPFORGE_NVRTC").value_or("")) == "none";
  settings.nvrtc = no_nvrtc ? "none" : environment_path("OPFORGE_NVRTC");
  settings.jit = environment_flag("OPFORGE_JIT", true);
  settings.line_info = environment_flag("OPFORGE_LINE_INFO", false);
  settings.record = environment_path("OPFORGE_RECORD");
  try {
    if (const auto url = environment_text("OPFORGE_REMOTE")) {
      settings.remote = remote_at(*url);
    }
  } catch (const Error& error) {
    settings.remote_problem = formatted("cannot use OPFORGE_REMOTE: {}.", error.what());
  }

  settings.forced_target = Target::from_name(environment_text("OPFORGE_TEST_TARGET").value_or(""));
  if (const auto limit = parse_integer(environment_text("OPFORGE_TEST_COMPILE_MS").value_or(""))) {
    settings.compile_limit = std::chrono::milliseconds(*limit);
  }
  return settings;
}

}  // namespace opforge::internal
