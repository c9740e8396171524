#include "cache/store.hpp"

#include <fcntl.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "cache/location.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/waiting.hpp"

namespace opforge::internal {
namespace {

/// How long a writer trusts the index before it looks for other nodes' blobs.
constexpr std::int64_t reconcile_after_seconds = 600;
/// No compile runs this long, so a lock or a temporary file of this age has been abandoned.
constexpr std::int64_t abandoned_after_seconds = 3600;
constexpr std::int64_t forgotten_after_seconds = 30 * 24 * 3600;
constexpr double longest_index_wait_seconds = 5;
/// Hits past this go uncounted until the index takes in the journal.
constexpr std::uint64_t largest_hit_journal = 1 << 20;

std::vector<Digest> take_hits(const Path& journal) {
  const std::string bytes = peek_file(journal, largest_hit_journal);
  if (!remove_file(journal)) {
    return {};
  }
  std::vector<Digest> keys(bytes.size() / sizeof(Digest));
  for (std::size_t index = 0; index < keys.size(); ++index) {
    std::memcpy(keys[index].bytes.data(), &bytes[index * sizeof(Digest)], sizeof(Digest));
  }
  return keys;
}

void remove_older(const Path& folder, std::int64_t seconds) {
  for (const Path& path : list_folder(folder)) {
    const auto status = status_of(path);
    if (status && std::time(nullptr) - status->st_mtime >= seconds) {
      remove_file(path);
    }
  }
}

void remove_index(const Path& file) {
  remove_file(file.native() + "-journal");
  remove_file(file);
}

/// SQLite would make a file that only its owner can write, whatever the umask.
void share_index(const Path& file) {
  constexpr mode_t mode = 0664;
  const auto status = status_of(file);
  if (!status) {
    // Not by open(2): closing a descriptor would drop the locks that other threads have on it.
    ::mknod(file.c_str(), S_IFREG | mode, 0);
    return;
  }
  // An earlier release left it so. Whoever does not own it can still replace it by a copy.
  const mode_t folder = status_of(file.parent_path()).value_or(FileStatus{}).st_mode;
  if ((status->st_mode & S_IRWXG) == S_IRGRP && (folder & S_IWGRP) != 0 &&
      ::chmod(file.c_str(), status->st_mode | S_IWGRP) != 0) {
    try {
      const std::string bytes = File::open(file, O_RDONLY).read_all(largest_blob);
      write_atomically(file, bytes, file.parent_path() / "tmp", mode);
    } catch (const Error& error) {
      log_debug("{}", error.what());
    }
  }
}

}  // namespace

void warn_about_cache(const std::string& message) {
  warn_once("cache", message);
}

Cleanup& Cleanup::operator+=(const Cleanup& other) {
  examined += other.examined;
  removed += other.removed;
  bytes_freed += other.bytes_freed;
  failures.insert(failures.end(), other.failures.begin(), other.failures.end());
  return *this;
}

Store::Store(Path folder, Path node_folder, std::uint64_t capacity)
    : folder_(std::move(folder)),
      node_folder_(std::move(node_folder)),
      blobs_(folder_ / "v1"),
      capacity_(capacity) {}

Path Store::lock_path(const Digest& key) const {
  return blobs_.root() / "locks" / key.hex();
}

Path Store::note_path(const Digest& topic) const {
  return blobs_.root() / "notes" / topic.hex();
}

std::optional<Blob> Store::read(const Digest& key) const {
  auto blob = blobs_.read(key);
  if (blob) {
    blobs_.touch(key);
    note_hit(key);
  }
  return blob;
}

BlobFile Store::write(const Digest& key, const Blob& blob) const {
  // The file is not looked at again: on NFS it may not be visible yet.
  const auto bytes = blobs_.write(key, blob, 0664);
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return {.key = key, .bytes = bytes, .last_used = std::chrono::nanoseconds(now).count()};
}

void Store::admit(const BlobFile& file, const Blob& blob) const {
  bool is_added = false;
  with_index([&](Index& index) {
    if (!is_added) {
      index.add(file, blob);
      is_added = true;
    }
    const auto age = std::abs(std::time(nullptr) - index.reconciled_at().value_or(0));
    if (index.total_bytes() > capacity_ || age > reconcile_after_seconds) {
      refresh(index);
      sweep_leftovers();
      if (index.total_bytes() > capacity_) {
        // A tenth is left free, so that a full store is not scanned on every write.
        evict_down_to(index, capacity_ - capacity_ / 10);
      }
    }
  });
}

std::vector<IndexEntry> Store::entries(Freshness freshness) const {
  std::vector<IndexEntry> found;
  with_index([&](Index& index) {
    if (freshness == Freshness::reconciled || !index.reconciled_at()) {
      refresh(index);
    }
    found = index.entries();
  });
  return found;
}

Statistics Store::statistics(const std::string& kind) const {
  Statistics statistics;
  with_index([&](Index& index) { statistics = index.statistics(kind); });
  return statistics;
}

Cleanup Store::verify() const {
  Cleanup cleanup;
  for (const BlobFile& file : blobs_.files()) {
    ++cleanup.examined;
    try {
      std::ignore = blobs_.read(file.key);
    } catch (const Error& error) {
      log_debug("{}", error.what());
      discard(file, cleanup);
    }
  }
  with_index([&](Index& index) {
    index.check_integrity();
    refresh(index);
  });
  return cleanup;
}

Cleanup Store::prune() const {
  Cleanup cleanup;
  sweep_leftovers();
  with_index([&](Index& index) {
    refresh(index);
    cleanup += evict_down_to(index, capacity_);
  });
  return cleanup;
}

Cleanup Store::clear() const {
  Cleanup cleanup;
  for (const BlobFile& file : blobs_.files()) {
    ++cleanup.examined;
    discard(file, cleanup);
  }
  sweep_leftovers();
  remove_older(blobs_.root() / "notes", 0);
  with_index([&](Index& index) {
    refresh(index);
    index.reset_statistics();
  });
  return cleanup;
}

Path Store::index_folder() const {
  if (!is_on_network(blobs_.root())) {
    return blobs_.root();
  }
  make_private_folder();
  make_folders(node_folder_);
  return node_folder_;
}

void Store::with_index(const std::function<void(Index&)>& work) const {
  if (!is_folder(blobs_.root())) {
    return;  // Nothing was ever stored, and looking must not create anything.
  }
  const auto run_on = [&](const std::string& path) {
    for (const Stopwatch watch;; check_interruption()) {
      try {
        Index index(path);
        work(index);
        return;
      } catch (const BusyDatabase&) {
        if (watch.seconds() > longest_index_wait_seconds) {
          throw;
        }
      }
    }
  };
  try {
    const Path file = index_folder() / "index.sqlite";
    try {
      share_index(file);
      run_on(file);
    } catch (const DamagedDatabase& error) {
      warn_about_cache(formatted("{}. It is rebuilt from the blobs.", error.what()));
      remove_index(file);
      share_index(file);
      run_on(file);
    }
  } catch (const Error& error) {
    warn_about_cache(formatted("{}. The cache works without it, more slowly.", error.what()));
    run_on(":memory:");
  }
}

void Store::note_hit(const Digest& key) const {
  try {
    const File journal = File::open(index_folder() / "hits", O_WRONLY | O_CREAT | O_APPEND);
    if (journal.size() < largest_hit_journal) {
      journal.write({reinterpret_cast<const char*>(key.bytes.data()), key.bytes.size()});
    }
  } catch (const Error& error) {
    log_debug("a hit goes uncounted: {}", error.what());
  }
}

void Store::refresh(Index& index) const {
  index.reconcile(blobs_);
  if (index.is_stored()) {
    index.add_hits(take_hits(index_folder() / "hits"));
  }
}

Cleanup Store::evict_down_to(Index& index, std::uint64_t limit) const {
  Cleanup cleanup;
  const auto entries = index.entries();
  const auto total = index.total_bytes();
  std::vector<Digest> evicted;
  for (const IndexEntry& entry : entries) {
    if (total > limit + cleanup.bytes_freed && discard(entry.file, cleanup)) {
      evicted.push_back(entry.file.key);
    }
  }
  cleanup.examined = entries.size();
  index.record_evictions(evicted);
  return cleanup;
}

bool Store::discard(const BlobFile& file, Cleanup& cleanup) const {
  const Path path = blobs_.path_of(file.key);
  if (!remove_file(path)) {
    const std::string reason = std::generic_category().message(errno);
    cleanup.failures.push_back(formatted("cannot remove {}: {}", path.native(), reason));
    return false;
  }
  ++cleanup.removed;
  cleanup.bytes_freed += file.bytes;
  return true;
}

void Store::sweep_leftovers() const {
  remove_older(blobs_.staging(), abandoned_after_seconds);
  remove_older(blobs_.root() / "locks", abandoned_after_seconds);
  remove_older(blobs_.root() / "notes", forgotten_after_seconds);
}

}  // namespace opforge::internal
