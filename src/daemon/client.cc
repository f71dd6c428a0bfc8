#include "daemon/client.h"

#include "base/error.h"
#include "base/wire.h"

namespace ckptfs::daemon {

std::optional<Client> Client::connect(const std::string& store) {
  auto channel = Channel::connect(store);
  if (!channel) return std::nullopt;
  const auto welcome = channel->receive();
  if (!welcome) return std::nullopt;
  return Client(std::move(*channel), text_of(welcome->body));
}

std::optional<int> Client::run(ByteView request, Output& output) const {
  if (version_ != CKPTFS_VERSION) {
    fail(EPROTO, "ckptfs {} has the store open, and this is {}; run `ckptfs unmount --now` first",
         version_, CKPTFS_VERSION);
  }
  channel_.send(Message::Type::run, request);
  while (const auto message = channel_.receive()) {
    WireReader wire(message->body);
    switch (message->type) {
      case Message::Type::line:
        output.line(text_of(message->body));
        break;
      case Message::Type::note:
        output.note(text_of(message->body));
        break;
      case Message::Type::progress: {
        const std::string label = wire.text();
        const uint64_t done = wire.number();
        output.progress(label, done, wire.number());
        break;
      }
      case Message::Type::exit:
        return static_cast<int>(wire.number());
      case Message::Type::failure: {
        const auto code = static_cast<int>(wire.number());
        throw Error(code, wire.text());
      }
      default:
        fail(EPROTO, "the store's owner sent a message that makes no sense here");
    }
  }
  return std::nullopt;
}

bool Client::watch() const {
  return channel_.send(Message::Type::watch) && channel_.receive();
}

bool Client::wait_until_free(std::chrono::milliseconds patience) const {
  if (!channel_.wait(patience)) return false;
  while (channel_.receive()) {
  }
  return true;
}

}  // namespace ckptfs::daemon
