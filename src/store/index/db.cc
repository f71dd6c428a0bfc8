#include "store/index/db.h"

#include <sqlite3.h>

#include <utility>

#include "base/error.h"
#include "store/index/sqlite_vfs.h"

namespace ckptfs {
namespace {

[[noreturn]] void fail_sqlite(int result, sqlite3* connection) {
  const int kind = result & 0xff;
  const std::optional<Error> cause = SqliteVfs::take_failure();
  const bool is_io = kind == SQLITE_IOERR || kind == SQLITE_FULL || kind == SQLITE_CANTOPEN;
  if (cause && is_io && !cause->is_damage()) throw Error(*cause);
  const char* message = cause && is_io ? cause->what() : sqlite3_errmsg(connection);
  if (kind == SQLITE_READONLY) fail(EROFS, "the store is open read-only");
  if (kind == SQLITE_NOMEM) fail(ENOMEM, "the index ran out of memory");
  if (kind == SQLITE_CORRUPT || kind == SQLITE_NOTADB || (cause && is_io)) {
    fail_damaged(
        "the index is damaged ({}); while the store is not mounted, "
        "`ckptfs verify --repair --store STORE` rebuilds it",
        message);
  }
  fail(EIO, "index: {}", message);
}

void check_sqlite(int result, sqlite3* connection) {
  if (result != SQLITE_OK) fail_sqlite(result, connection);
}

int bind_value(sqlite3_stmt* statement, int position, const Value& value) {
  if (const auto* number = std::get_if<int64_t>(&value.held)) {
    return sqlite3_bind_int64(statement, position, *number);
  }
  // A null pointer would bind NULL rather than an empty value.
  if (const auto* text = std::get_if<std::string_view>(&value.held)) {
    return sqlite3_bind_text64(statement, position, text->empty() ? "" : text->data(), text->size(),
                               SQLITE_TRANSIENT, SQLITE_UTF8);
  }
  if (const auto* blob = std::get_if<ByteView>(&value.held)) {
    if (blob->empty()) return sqlite3_bind_zeroblob(statement, position, 0);
    return sqlite3_bind_blob64(statement, position, blob->data(), blob->size(), SQLITE_TRANSIENT);
  }
  return sqlite3_bind_null(statement, position);
}

}  // namespace

void Rows::Reset::operator()(sqlite3_stmt* statement) const {
  sqlite3_reset(statement);
}

bool Rows::next() {
  const int result = sqlite3_step(statement_.get());
  if (result != SQLITE_ROW && result != SQLITE_DONE) {
    fail_sqlite(result, sqlite3_db_handle(statement_.get()));
  }
  return result == SQLITE_ROW;
}

int Rows::columns() const {
  return sqlite3_column_count(statement_.get());
}

Value Rows::value(int column) const {
  switch (sqlite3_column_type(statement_.get(), column)) {
    case SQLITE_INTEGER:
      return signed_number(column);
    case SQLITE_TEXT:
      return text_of(blob(column));
    case SQLITE_BLOB:
      return blob(column);
    default:
      return {};
  }
}

uint64_t Rows::number(int column) const {
  return signed_number(column);
}

int64_t Rows::signed_number(int column) const {
  return sqlite3_column_int64(statement_.get(), column);
}

ByteView Rows::blob(int column) const {
  const auto* data = static_cast<const uint8_t*>(sqlite3_column_blob(statement_.get(), column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(statement_.get(), column))};
}

Db::Db(const std::string& path, const char* vfs, bool writable) {
  const int flags = SQLITE_OPEN_NOMUTEX | (writable ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY);
  sqlite3* connection = nullptr;
  const int result = sqlite3_open_v2(path.c_str(), &connection, flags, vfs);
  connection_.reset(connection);
  check_sqlite(result, connection);
  // The index decides when to checkpoint; a closing connection must not.
  sqlite3_db_config(connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  set_patience(kUsualPatienceMs);
  run_script("PRAGMA temp_store = MEMORY");
}

Db::~Db() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
}

void Db::Close::operator()(sqlite3* connection) const {
  sqlite3_close(connection);
}

sqlite3_stmt* Db::prepared(std::string_view sql) {
  if (const auto known = statements_.find(sql); known != statements_.end()) return known->second;
  sqlite3_stmt* statement = nullptr;
  check_sqlite(sqlite3_prepare_v3(native(), sql.data(), static_cast<int>(sql.size()),
                                  SQLITE_PREPARE_PERSISTENT, &statement, nullptr),
               native());
  statements_.emplace(sqlite3_sql(statement), statement);
  return statement;
}

Rows Db::query(std::string_view sql, std::span<const Value> values) {
  sqlite3_stmt* statement = prepared(sql);
  if (sqlite3_stmt_busy(statement) != 0) fail(EDEADLK, "index: nested use of \"{}\"", sql);
  Rows rows(statement);
  int position = 0;
  for (const Value& value : values) {
    check_sqlite(bind_value(statement, ++position, value), native());
  }
  return rows;
}

uint64_t Db::run(std::string_view sql, Values values) {
  for (Rows rows = query(sql, values); rows.next();) continue;
  return sqlite3_changes(native());
}

uint64_t Db::insert(std::string_view sql, Values values) {
  run(sql, values);
  return sqlite3_last_insert_rowid(native());
}

uint64_t Db::number(std::string_view sql, Values values) {
  Rows rows = query(sql, values);
  return rows.next() ? rows.number(0) : 0;
}

std::vector<uint64_t> Db::numbers(std::string_view sql, Values values) {
  std::vector<uint64_t> found;
  for (Rows rows = query(sql, values); rows.next();) found.push_back(rows.number(0));
  return found;
}

void Db::run_script(const char* sql) {
  check_sqlite(sqlite3_exec(native(), sql, nullptr, nullptr, nullptr), native());
}

void Db::change_schema(const char* sql) {
  SqliteVfs::while_moving_pages([&] { run_script(sql); });
}

void Db::set_patience(int milliseconds) {
  sqlite3_busy_timeout(native(), milliseconds);
}

void Db::transact(const std::function<void(Db&)>& change) {
  const auto end = [&](bool committed) {
    for (const auto& hook : std::exchange(hooks_, {})) hook(committed);
  };
  try {
    run("BEGIN IMMEDIATE");
    change(*this);
    run("COMMIT");
  } catch (...) {
    if (sqlite3_get_autocommit(native()) == 0) {
      sqlite3_exec(native(), "ROLLBACK", nullptr, nullptr, nullptr);
    }
    end(false);
    throw;
  }
  end(true);
}

uint64_t Db::setting(std::string_view name) {
  return number("SELECT value FROM settings WHERE name = ?", {name});
}

void Db::set_setting(std::string_view name, uint64_t value) {
  if (run("UPDATE settings SET value = ? WHERE name = ?", {value, name}) == 0) {
    run("INSERT INTO settings (name, value) VALUES (?, ?)", {name, value});
  }
}

}  // namespace ckptfs
