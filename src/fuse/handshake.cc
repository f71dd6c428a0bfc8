// Linux 6.6 lets a direct_io file be mapped shared if the INIT reply asks for it, but libfuse
// learned to ask only in 3.17. So we read the offer, and amend the reply on its way out.

#include <linux/fuse.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.h"
#include "fuse/request.h"

namespace ckptfs {
namespace {

// From the kernel's protocol 7.39, which the installed headers may predate.
constexpr uint32_t kHasMoreFlags = 1U << 30;      // FUSE_INIT_EXT
constexpr uint32_t kDirectIoAllowMmap = 1U << 4;  // in flags2
constexpr size_t kInitFlagsAt = 12;
constexpr size_t kOfferMoreFlagsAt = 16;
constexpr size_t kReplyMoreFlagsAt = 32;

bool offers_direct_mmap(ByteView request) {
  if (request.size() < sizeof(fuse_in_header) + kOfferMoreFlagsAt + sizeof(uint32_t)) return false;
  const uint8_t* offer = &request[sizeof(fuse_in_header)];
  return load<fuse_in_header>(request.data()).opcode == FUSE_INIT &&
         (load<uint32_t>(offer + kInitFlagsAt) & kHasMoreFlags) != 0 &&
         (load<uint32_t>(offer + kOfferMoreFlagsAt) & kDirectIoAllowMmap) != 0;
}

void set_flag(uint8_t* flags, uint32_t flag) {
  store<uint32_t>(flags, load<uint32_t>(flags) | flag);
}

ssize_t send_to_kernel(int fd, iovec* parts, int count, void* user_data) {
  auto& state = *static_cast<MountState*>(user_data);
  if (state.amend_next_reply && count == 2 && parts[1].iov_len >= sizeof(fuse_init_out)) {
    auto* reply = static_cast<uint8_t*>(parts[1].iov_base);
    set_flag(reply + kInitFlagsAt, kHasMoreFlags);
    set_flag(reply + kReplyMoreFlagsAt, kDirectIoAllowMmap);
    state.direct_io_allows_mmap = true;
  }
  return writev(fd, parts, count);
}

ssize_t receive_from_kernel(int fd, void* buffer, size_t size, void* /*user_data*/) {
  return read(fd, buffer, size);
}

}  // namespace

void shake_hands(fuse_session* session, MountState& state) {
  fuse_custom_io io{};
  io.read = receive_from_kernel;
  io.writev = send_to_kernel;
  const bool can_amend = fuse_session_custom_io(session, &io, fuse_session_fd(session)) == 0;

  fuse_buf request{};
  const int size = fuse_session_receive_buf(session, &request);
  const std::unique_ptr<void, void (*)(void*)> memory(request.mem, std::free);
  if (size > 0) {
    const ByteView bytes(static_cast<const uint8_t*>(request.mem), size);
    state.amend_next_reply = can_amend && offers_direct_mmap(bytes);
    fuse_session_process_buf(session, &request);
    state.amend_next_reply = false;
  }
  if (size <= 0 || fuse_session_exited(session) != 0) {
    fail(EPROTO, "the kernel did not accept the new mount; `dmesg` may say why");
  }
}

}  // namespace ckptfs
