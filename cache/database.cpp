#include "cache/database.hpp"

#include <sqlite3.h>

#include "support/error.hpp"

namespace opforge::internal {
namespace {

/// Short, since a wait under the ForkBarrier cannot be interrupted.
constexpr int busy_timeout_ms = 400;

}  // namespace

std::int64_t Database::Row::integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string Database::Row::text(int column) const {
  const auto* bytes = reinterpret_cast<const char*>(sqlite3_column_text(statement_, column));
  return bytes == nullptr ? "" : std::string(bytes, sqlite3_column_bytes(statement_, column));
}

Database::Database(std::string path) : path_(std::move(path)), connection_(nullptr, sqlite3_close) {
  sqlite3* connection = nullptr;
  const int status = sqlite3_open_v2(path_.c_str(), &connection,
                                     SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  connection_.reset(connection);
  check(status);
  sqlite3_busy_timeout(connection, busy_timeout_ms);
  // The default rollback journal, not WAL: no reader is in a hurry, and WAL's checkpoints could
  // corrupt a database before SQLite 3.51.3. No fsync: a lost index is rebuilt.
  run("PRAGMA synchronous = OFF");
}

void Database::run(const char* sql, std::initializer_list<Value> values,
                   const std::function<void(const Row&)>& on_row) {
  sqlite3_stmt* statement = nullptr;
  check(sqlite3_prepare_v2(connection_.get(), sql, -1, &statement, nullptr));
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(statement, sqlite3_finalize);
  int parameter = 0;
  for (const Value& value : values) {
    if (const auto* text = std::get_if<std::string_view>(&value)) {
      check(sqlite3_bind_text(statement, ++parameter, text->data(), static_cast<int>(text->size()),
                              SQLITE_STATIC));
    } else {
      check(sqlite3_bind_int64(statement, ++parameter, std::get<std::int64_t>(value)));
    }
  }
  int status = sqlite3_step(statement);
  for (; status == SQLITE_ROW; status = sqlite3_step(statement)) {
    if (on_row) {
      on_row(Row(statement));
    }
  }
  check(status);
}

std::int64_t Database::integer(const char* sql, std::initializer_list<Value> values) {
  std::int64_t result = 0;
  run(sql, values, [&](const Row& row) { result = row.integer(0); });
  return result;
}

void Database::transaction(const std::function<void()>& work) {
  run("BEGIN IMMEDIATE");
  work();
  run("COMMIT");
}

void Database::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_DONE) {
    return;
  }
  const std::string message =
      formatted("cannot use the index {}: {}", path_, sqlite3_errmsg(connection_.get()));
  // SQLITE_ERROR is what a fixed, valid statement gives when the tables are not ours.
  if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB || status == SQLITE_ERROR) {
    throw DamagedDatabase(message);
  }
  if (status == SQLITE_BUSY) {
    throw BusyDatabase(message);
  }
  throw Error(ErrorCode::io, message);
}

}  // namespace opforge::internal
