#include "cli/guests.h"

#include "base/error.h"
#include "base/log.h"

namespace ckptfs::cli {
namespace {

using Type = Message::Type;

class GuestOutput final : public Output {
 public:
  explicit GuestOutput(const Channel& channel) : channel_(channel) {}

  void line(std::string_view text) override { send(Type::line, bytes_of(text)); }
  void note(std::string_view text) override { send(Type::note, bytes_of(text)); }

  // A send is also how a client's death is noticed.
  void progress(std::string_view label, uint64_t done_bytes, uint64_t total_bytes) override {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_progress_) return;
    next_progress_ = now + std::chrono::milliseconds(20);
    WireWriter wire;
    wire.text(label);
    wire.number(done_bytes);
    wire.number(total_bytes);
    send(Type::progress, wire.bytes());
  }

 private:
  void send(Type type, ByteView body) const {
    if (!channel_.send(type, body)) fail(ECANCELED, "the command was cancelled");
  }

  const Channel& channel_;
  std::chrono::steady_clock::time_point next_progress_;
};

void send_failure(const Channel& channel, const std::exception& failure) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  WireWriter wire;
  wire.number(error != nullptr ? error->code() : EIO);
  wire.text(failure.what());
  channel.send(Type::failure, wire.bytes());
}

void run_request(const Guests::Runner& runner, const Channel& channel, ByteView request) {
  WireReader reader(request);
  const Command& command = command_named(reader.text());
  if (command.run_on_tree == nullptr) fail(EINVAL, "{} does not run on a store", command.name);
  GuestOutput output(channel);
  WireWriter status;
  status.number(static_cast<uint64_t>(runner(command, Arguments::read(reader), output)));
  channel.send(Type::exit, status.bytes());
}

}  // namespace

Guests::Guests(const std::string& store, Runner runner)
    : runner_(std::move(runner)), listener_(store), doorman_([this] { admit(); }) {}

std::vector<Channel> Guests::close(Running running) {
  listener_.stop();
  if (doorman_.joinable()) doorman_.join();
  for (const Guest& guest : guests_) {
    if (guest.watches) {
      guest.channel.send(Type::closing);
    } else if (running == Running::cancel) {
      guest.channel.hang_up();
    }
  }
  std::vector<Channel> watchers;
  for (Guest& guest : guests_) {
    if (guest.thread.joinable()) guest.thread.join();
    if (guest.watches) watchers.push_back(std::move(guest.channel));
  }
  guests_.clear();
  return watchers;
}

void Guests::admit() {
  while (auto channel = listener_.accept()) {
    // A watcher sends nothing more, so anything to read is the end of its stream.
    guests_.remove_if([](const Guest& guest) {
      return guest.served && (!guest.watches || guest.channel.wait({}));
    });
    Guest& guest = guests_.emplace_back(std::move(*channel));
    try {
      guest.thread = std::jthread([this, &guest] { serve(guest); });
    } catch (const std::system_error& error) {
      log_error(fmt::format("cannot serve a command: {}", error.what()));
      guests_.pop_back();
    }
  }
}

void Guests::serve(Guest& guest) const {
  try {
    guest.channel.send(Type::welcome, bytes_of(CKPTFS_VERSION));
    const auto request = guest.channel.receive();
    if (request && request->type == Type::run) run_request(runner_, guest.channel, request->body);
    if (request && request->type == Type::watch) {
      guest.watches = true;
      guest.channel.send(Type::watch);
    }
  } catch (const std::exception& failure) {
    send_failure(guest.channel, failure);
  }
  guest.served = true;
}

}  // namespace ckptfs::cli
