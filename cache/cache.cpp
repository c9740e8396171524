#include "cache/cache.hpp"

#include "cache/key_lock.hpp"
#include "cache/location.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

/// Each configured folder has its own corner of the private folder, so that caches stay apart.
Path node_folder_of(const CacheSettings& settings) {
  const Path folder = (settings.folder.value_or("") / "").lexically_normal();
  return private_folder() / Digest::of(folder.native()).hex().substr(0, 16);
}

std::optional<std::string> refusal_of(const CacheSettings& settings) {
  if (!settings.folder) {
    return "there is no home folder to cache in. Set OPFORGE_CACHE_DIR";
  }
  if (!settings.trust_shared) {
    for (const Path& folder :
         {*settings.folder, *settings.folder / "v1", *settings.folder / "v1/blobs"}) {
      if (const auto reason = distrust(folder, /*check_owner=*/true)) {
        return formatted(
            "{}, and cached code gets executed. Choose another OPFORGE_CACHE_DIR, or set "
            "OPFORGE_TRUST_SHARED=1",
            *reason);
      }
    }
  }
  return std::nullopt;
}

/// Waits until the caller holds `lock`, or the entry is `ready`, or the holder has failed, in which
/// case its failure is returned. Throws if locking fails or takes too long.
std::string wait_for_turn(std::optional<KeyLock>& lock, const Path& path,
                          std::chrono::milliseconds limit, const std::function<bool()>& ready) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (lock) {
    const auto outcome = lock->wait(deadline);
    if (outcome == KeyLock::Outcome::held) {
      ready();
      break;
    }
    std::string failure = outcome == KeyLock::Outcome::finished ? lock->failure() : "";
    lock.reset();
    if (!failure.empty() || ready()) {
      return failure;
    }
    if (std::chrono::steady_clock::now() >= deadline) {
      fail(ErrorCode::io, "another process has held {} for over {:g} s", path.native(),
           std::chrono::duration<double>(limit).count());
    }
    lock.emplace(path);
  }
  return "";
}

}  // namespace

Cache::Cache(CacheSettings settings)
    : settings_(std::move(settings)),
      refusal_(refusal_of(settings_)),
      spare_(node_folder_of(settings_), node_folder_of(settings_) / "spare-index",
             settings_.capacity) {
  if (settings_.folder && !refusal_) {
    configured_.emplace(*settings_.folder, spare_.folder() / "index-v1", settings_.capacity);
  }
}

std::vector<const Store*> Cache::stores() const {
  std::vector<const Store*> readable;
  if (configured_) {
    readable.push_back(&*configured_);
  }
  if (private_folder_is_sound()) {
    readable.push_back(&spare_);
  }
  return readable;
}

std::optional<Cache::Result> Cache::find(const Digest& key) const {
  if (auto payload = unstored_.find(key)) {
    return Result{.payload = std::move(*payload), .stored = false};
  }
  for (const Store* store : stores()) {
    try {
      if (auto blob = store->read(key)) {
        return Result{.payload = std::move(blob->payload)};
      }
    } catch (const Error& error) {
      warn_about_cache(formatted("{}. It counts as a miss.", error.what()));
    }
  }
  return std::nullopt;
}

Cache::Result Cache::find_or_make(const Digest& key, const std::function<Blob()>& make,
                                  const std::function<bool(const std::string&)>& serves) {
  std::optional<Result> found;
  const auto look = [&] {
    found = find(key);
    if (found && serves && !serves(found->payload)) {
      found.reset();
    }
    return found.has_value();
  };
  look();
  std::optional<KeyLock> lock;
  const auto open_lock = [&](const Store& store) { lock.emplace(store.lock_path(key)); };
  if (const Store* store = found ? nullptr : with_writable_store(open_lock)) {
    std::string failure;
    try {
      failure = wait_for_turn(lock, store->lock_path(key), settings_.longest_wait, look);
    } catch (const Error& error) {
      lock.reset();
      warn_about_cache(formatted("{}. Compiling without the lock.", error.what()));
    }
    if (!failure.empty()) {
      throw Error(ErrorCode::compile_failed, failure);
    }
  }
  if (found) {
    return std::move(*found);
  }

  Blob blob;
  try {
    blob = make();
  } catch (const Error& error) {
    // A crash may be this machine's alone, so after one the next in line tries for itself.
    if (lock &&
        (error.code() == ErrorCode::compile_failed || error.code() == ErrorCode::timed_out)) {
      lock->leave_failure(error.what());
    }
    throw;
  }
  BlobFile file;
  const Store* holder =
      with_writable_store([&](const Store& store) { file = store.write(key, blob); });
  if (holder == nullptr) {
    unstored_.insert(key, blob.payload);
  }
  lock.reset();  // Those waiting need only the blob, not the index.
  if (holder != nullptr) {
    holder->admit(file, blob);
  }
  return {.payload = std::move(blob.payload), .made = true, .stored = holder != nullptr};
}

void Cache::leave_note(const Digest& topic, std::string_view text) const {
  for (const Store* store : stores()) {
    try {
      write_atomically(store->note_path(topic), text, store->blobs().staging(), 0664);
      return;
    } catch (const Error& error) {
      log_debug("{}", error.what());
    }
  }
}

std::string Cache::note(const Digest& topic) const {
  std::string text;
  for (const Store* store : stores()) {
    text = text.empty() ? peek_file(store->note_path(topic), std::size_t{16} << 20) : text;
  }
  return text;
}

const Store* Cache::with_writable_store(const std::function<void(const Store&)>& work) const {
  std::string problem = refusal_.value_or("");
  if (configured_) {
    try {
      work(*configured_);
      return &*configured_;
    } catch (const Error& error) {
      problem = formatted("{}. Mend that or set OPFORGE_CACHE_DIR", error.what());
    }
  }
  try {
    make_private_folder();
    work(spare_);
    warn_about_cache(formatted("{}. Caching in {} instead.", problem, spare_.folder().native()));
    return &spare_;
  } catch (const Error& error) {
    warn_about_cache(formatted("{}. Caching in memory only ({}).", problem, error.what()));
    return nullptr;
  }
}

}  // namespace opforge::internal
