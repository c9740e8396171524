#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "opforge/error.hpp"
#include "support/fork.hpp"
#include "support/safe_io.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace opforge::internal {

/// The file holds something other than the expected database. Deleting it is the repair.
class DamagedDatabase : public Error {
 public:
  explicit DamagedDatabase(const std::string& message) : Error(ErrorCode::io, message) {}
};

/// Another connection holds the database. Try again with a new one.
class BusyDatabase : public Error {
 public:
  explicit BusyDatabase(const std::string& message) : Error(ErrorCode::io, message) {}
};

/// A short-lived SQLite connection. A fork waits until it is closed.
class Database {
 public:
  using Value = std::variant<std::int64_t, std::string_view>;

  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    [[nodiscard]] std::int64_t integer(int column) const;
    [[nodiscard]] std::string text(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  /// Opens or creates a file, or ":memory:".
  explicit Database(std::string path);

  /// Runs one statement with `values` bound to its parameters.
  void run(const char* sql, std::initializer_list<Value> values = {},
           const std::function<void(const Row&)>& on_row = {});
  /// The first column of a query's last row, or 0.
  std::int64_t integer(const char* sql, std::initializer_list<Value> values = {});

  /// Runs `work` as one write transaction. If it throws, closing the connection undoes it.
  void transaction(const std::function<void()>& work);

 private:
  void check(int status) const;

  ForkBarrier barrier_;
  QuietWrites quiet_;
  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

}  // namespace opforge::internal
