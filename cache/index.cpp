#include "cache/index.hpp"

#include <array>
#include <ctime>
#include <map>

#include "support/format.hpp"

namespace opforge::internal {
namespace {

constexpr std::array schema = {
    "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, bytes INTEGER, last_used INTEGER,"
    " kind TEXT, name TEXT, variant TEXT, target TEXT, provenance TEXT, hits INTEGER DEFAULT 0)",
    "CREATE INDEX IF NOT EXISTS entries_by_name ON entries (name, target)",
    "CREATE INDEX IF NOT EXISTS entries_by_use ON entries (last_used, bytes)",
    "CREATE TABLE IF NOT EXISTS statistics (kind TEXT, event TEXT, count INTEGER,"
    " PRIMARY KEY (kind, event))",
    "CREATE TABLE IF NOT EXISTS state (name TEXT PRIMARY KEY, value INTEGER)",
    "PRAGMA user_version = 1",
};

}  // namespace

Index::Index(const std::string& path) : database_(path), stored_(path != ":memory:") {
  if (database_.integer("PRAGMA user_version") == 0) {
    database_.transaction([&] {
      for (const char* statement : schema) {
        database_.run(statement);
      }
    });
  }
}

void Index::add(const BlobFile& file, const Blob& blob) {
  database_.transaction([&] {
    put(file, blob.labels);
    count(blob.is_copy ? "copy" : "store", file.key.hex());
  });
}

void Index::add_hits(const std::vector<Digest>& keys) {
  database_.transaction([&] {
    for (const Digest& key : keys) {
      database_.run("UPDATE entries SET hits = hits + 1 WHERE key = ?", {key.hex()});
      count("hit", key.hex());
    }
  });
}

void Index::record_evictions(const std::vector<Digest>& keys) {
  database_.transaction([&] {
    for (const Digest& key : keys) {
      count("eviction", key.hex());
      database_.run("DELETE FROM entries WHERE key = ?", {key.hex()});
    }
  });
}

void Index::reconcile(const BlobFolder& folder) {
  // Rows are read before files: a row that another process adds meanwhile is then left alone.
  // The folder is read outside the transaction, since on a network that takes long.
  std::map<Digest, IndexEntry> unmatched;
  for (auto& entry : entries()) {
    unmatched.emplace(entry.file.key, std::move(entry));
  }
  std::vector<IndexEntry> changed;
  for (const BlobFile& file : folder.files()) {
    const auto row = unmatched.extract(file.key);
    if (!row || row.mapped().file.bytes != file.bytes || row.mapped().labels.kind.empty()) {
      changed.push_back({file, folder.labels(file.key).value_or(Labels{})});
    } else if (row.mapped().file.last_used != file.last_used) {
      changed.push_back({file, row.mapped().labels});
    }
  }
  database_.transaction([&] {
    for (const auto& [key, entry] : unmatched) {
      database_.run("DELETE FROM entries WHERE key = ?", {key.hex()});
    }
    for (const auto& entry : changed) {
      put(entry.file, entry.labels);
    }
    database_.run("REPLACE INTO state VALUES ('reconciled', ?)", {std::time(nullptr)});
  });
}

std::optional<std::int64_t> Index::reconciled_at() {
  const auto then = database_.integer("SELECT value FROM state WHERE name = 'reconciled'");
  return then == 0 ? std::nullopt : std::optional(then);
}

std::vector<IndexEntry> Index::entries() {
  std::vector<IndexEntry> found;
  database_.run(
      "SELECT key, bytes, last_used, kind, name, variant, target, provenance, hits FROM entries"
      " ORDER BY last_used",
      {}, [&](const Database::Row& row) {
        const auto key = Digest::from_hex(row.text(0));
        if (!key) {
          throw DamagedDatabase("the index holds a malformed key");
        }
        found.push_back({{*key, static_cast<std::uint64_t>(row.integer(1)), row.integer(2)},
                         {row.text(3), row.text(4), row.text(5), row.text(6), row.text(7)},
                         row.integer(8)});
      });
  return found;
}

std::uint64_t Index::total_bytes() {
  return database_.integer("SELECT SUM(bytes) FROM entries");
}

Statistics Index::statistics(const std::string& kind) {
  const auto total = [&](const char* event) {
    return database_.integer("SELECT count FROM statistics WHERE kind = ? AND event = ?",
                             {kind, event});
  };
  return {.hits = total("hit"),
          .stores = total("store"),
          .evictions = total("eviction"),
          .copies = total("copy")};
}

void Index::reset_statistics() {
  database_.run("DELETE FROM statistics");
}

void Index::check_integrity() {
  database_.run("PRAGMA integrity_check(1)", {}, [](const Database::Row& row) {
    if (row.text(0) != "ok") {
      throw DamagedDatabase(formatted("the index is damaged: {}", row.text(0)));
    }
  });
}

void Index::put(const BlobFile& file, const Labels& labels) {
  database_.run(
      "REPLACE INTO entries VALUES (?1, ?, ?, ?, ?, ?, ?, ?,"
      " COALESCE((SELECT hits FROM entries WHERE key = ?1), 0))",
      {file.key.hex(), static_cast<std::int64_t>(file.bytes), file.last_used, labels.kind,
       labels.name, labels.variant, labels.target, labels.provenance});
}

void Index::count(const char* event, const std::string& key) {
  database_.run(
      "INSERT INTO statistics SELECT kind, ?, 1 FROM entries WHERE key = ?"
      " ON CONFLICT (kind, event) DO UPDATE SET count = count + 1",
      {event, key});
}

}  // namespace opforge::internal
