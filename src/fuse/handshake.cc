// Linux 6.6 lets a direct_io file be mapped shared, and 6.9 has passthrough, but libfuse learned
// of both only in 3.17. So we read the kernel's offer, and amend replies on their way out.

#include <linux/fuse.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.h"
#include "fuse/request.h"

namespace ckptfs {
namespace {

// From the kernel's protocol 7.40, which the installed headers may predate.
constexpr uint32_t kHasMoreFlags = 1U << 30;      // FUSE_INIT_EXT
constexpr uint32_t kWeClearSetuid = 1U << 28;     // FUSE_HANDLE_KILLPRIV_V2
constexpr uint32_t kDirectIoAllowMmap = 1U << 4;  // in flags2
constexpr uint32_t kPassthrough = 1U << 5;        // the same
constexpr uint32_t kOpenPassthrough = 1U << 7;    // in open_flags
constexpr size_t kInitFlagsAt = 12;
constexpr size_t kOfferMoreFlagsAt = 16;
constexpr size_t kReplyMoreFlagsAt = 32;
constexpr size_t kReplyStackDepthAt = 36;
constexpr size_t kOpenFlagsAt = 8;
constexpr size_t kOpenBackingAt = 12;

// For the next reply that this thread sends. It is given that reply's last part.
thread_local std::function<void(MutableBytes)> amendment;

uint32_t more_flags_offered(ByteView request) {
  if (request.size() < sizeof(fuse_in_header) + kOfferMoreFlagsAt + sizeof(uint32_t)) return 0;
  const uint8_t* offer = &request[sizeof(fuse_in_header)];
  const bool has_more = load<fuse_in_header>(request.data()).opcode == FUSE_INIT &&
                        (load<uint32_t>(offer + kInitFlagsAt) & kHasMoreFlags) != 0;
  return has_more ? load<uint32_t>(offer + kOfferMoreFlagsAt) : 0;
}

void set_flag(uint8_t* flags, uint32_t flag) {
  store<uint32_t>(flags, load<uint32_t>(flags) | flag);
}

ssize_t send_to_kernel(int fd, iovec* parts, int count, void* /*user_data*/) {
  if (const auto amend = std::exchange(amendment, nullptr); amend && count == 2) {
    amend({static_cast<uint8_t*>(parts[1].iov_base), parts[1].iov_len});
  }
  return writev(fd, parts, count);
}

ssize_t receive_from_kernel(int fd, void* buffer, size_t size, void* /*user_data*/) {
  return read(fd, buffer, size);
}

}  // namespace

void add_backing_to_next_reply(const BackingFile& backing) {
  amendment = [id = backing.id()](MutableBytes reply) {
    uint8_t* opened = reply.last(sizeof(fuse_open_out)).data();
    set_flag(opened + kOpenFlagsAt, kOpenPassthrough);
    store<int32_t>(opened + kOpenBackingAt, id);
  };
}

Handshake shake_hands(fuse_session* session, bool wants_passthrough) {
  fuse_custom_io io{};
  io.read = receive_from_kernel;
  io.writev = send_to_kernel;
  const bool can_amend = fuse_session_custom_io(session, &io, fuse_session_fd(session)) == 0;

  uint32_t agreed = 0;
  fuse_buf request{};
  const int size = fuse_session_receive_buf(session, &request);
  const std::unique_ptr<void, void (*)(void*)> memory(request.mem, std::free);
  if (size > 0) {
    const uint32_t wanted =
        more_flags_offered({static_cast<const uint8_t*>(request.mem), static_cast<size_t>(size)}) &
        (kDirectIoAllowMmap | (wants_passthrough ? kPassthrough : 0));
    if (can_amend && wanted != 0) {
      amendment = [&](MutableBytes reply) {
        if (reply.size() < sizeof(fuse_init_out)) return;
        set_flag(&reply[kInitFlagsAt], kHasMoreFlags);
        set_flag(&reply[kReplyMoreFlagsAt], wanted);
        agreed = wanted;
        if ((wanted & kPassthrough) == 0) return;
        // At a depth of 1, an overlay can still be mounted over this filesystem.
        store<uint32_t>(&reply[kReplyStackDepthAt], 1);
        // Otherwise the kernel asks for security.capability before every write.
        set_flag(&reply[kInitFlagsAt], kWeClearSetuid);
      };
    }
    fuse_session_process_buf(session, &request);
    amendment = nullptr;
  }
  if (size <= 0 || fuse_session_exited(session) != 0) {
    fail(EPROTO, "the kernel did not accept the new mount; `dmesg` may say why");
  }
  return {.maps_direct_files = (agreed & kDirectIoAllowMmap) != 0,
          .passes_through = (agreed & kPassthrough) != 0};
}

}  // namespace ckptfs
