#pragma once

#include <concepts>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/bytes.h"

struct sqlite3;
struct sqlite3_stmt;

namespace ckptfs {

// A statement's parameter or a row's column. It borrows text and blobs.
struct Value {
  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor): parameters are written in place in a list
  Value(std::integral auto number) : held(static_cast<int64_t>(number)) {}
  Value(std::string_view text) : held(text) {}
  Value(const std::string& text) : held(std::string_view(text)) {}
  Value(const char* text) : held(std::string_view(text)) {}
  Value(ByteView blob) : held(blob) {}
  Value(const Bytes& blob) : held(ByteView(blob)) {}
  // NOLINTEND(google-explicit-constructor)

  std::variant<std::monostate, int64_t, std::string_view, ByteView> held;
};
using Values = std::initializer_list<Value>;

// A running query. What its accessors return lasts until the next call of next().
class Rows {
 public:
  bool next();

  int columns() const;
  Value value(int column) const;
  uint64_t number(int column) const;
  int64_t signed_number(int column) const;
  ByteView blob(int column) const;
  Bytes bytes(int column) const { return {blob(column).begin(), blob(column).end()}; }
  std::string text(int column) const { return std::string(text_of(blob(column))); }

 private:
  friend class Db;
  struct Reset {
    void operator()(sqlite3_stmt* statement) const;
  };
  explicit Rows(sqlite3_stmt* statement) : statement_(statement) {}

  std::unique_ptr<sqlite3_stmt, Reset> statement_;
};

// One SQLite connection, for one thread at a time. Statements are prepared once and kept, so the
// same SQL cannot run twice at once.
class Db {
 public:
  Db(const std::string& path, const char* vfs, bool writable);
  ~Db();

  Rows query(std::string_view sql, std::span<const Value> values);
  Rows query(std::string_view sql, Values values = {}) { return query(sql, std::span(values)); }
  // Returns the number of rows changed.
  uint64_t run(std::string_view sql, Values values = {});
  // Returns the new row's id.
  uint64_t insert(std::string_view sql, Values values);
  // The first column of the first row, or 0.
  uint64_t number(std::string_view sql, Values values = {});
  std::vector<uint64_t> numbers(std::string_view sql, Values values = {});
  void run_script(const char* sql);
  // For statements that make or drop tables and indexes.
  void change_schema(const char* sql);
  // Runs `change` as one transaction.
  void transact(const std::function<void(Db&)>& change);
  // `hook` runs once the present transaction has ended, before any other begins, and must not
  // throw. It is how memory follows the index without ever being ahead of it.
  void on_end(std::function<void(bool committed)> hook) { hooks_.push_back(std::move(hook)); }

  // The store-wide numbers of the `settings` table; 0 until set.
  uint64_t setting(std::string_view name);
  void set_setting(std::string_view name, uint64_t value);

  // How long a statement waits for other connections.
  static constexpr int kUsualPatienceMs = 10'000;
  void set_patience(int milliseconds);

  sqlite3* native() { return connection_.get(); }

 private:
  struct Close {
    void operator()(sqlite3* connection) const;
  };
  sqlite3_stmt* prepared(std::string_view sql);

  std::unique_ptr<sqlite3, Close> connection_;
  std::vector<std::function<void(bool)>> hooks_;
  std::unordered_map<std::string_view, sqlite3_stmt*> statements_;  // keyed by their own SQL
};

}  // namespace ckptfs
