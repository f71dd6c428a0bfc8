// Requests about extended attributes.

#include "fuse/request.h"

namespace ckptfs {
namespace {

// Nothing would enforce an access control list or a capability here. `cp -p` skips its chmod when
// it can set the first, and the kernel asks for the second before every cached write.
bool is_unenforced(std::string_view name) {
  return name.starts_with("system.") || name == "security.capability";
}

// A `room` of 0 asks for the size.
void reply_value(fuse_req_t request, const std::string& value, size_t room) {
  if (room == 0) {
    fuse_reply_xattr(request, value.size());
  } else if (room < value.size()) {
    fuse_reply_err(request, ERANGE);
  } else {
    fuse_reply_buf(request, value.data(), value.size());
  }
}

void on_getxattr(fuse_req_t request, fuse_ino_t ino, const char* name, size_t room) {
  answer(request, "read an attribute of", ino, [&](MountState& state) {
    const auto value = is_unenforced(name) ? std::nullopt : state.tree.xattr(ino, name);
    if (value) {
      reply_value(request, *value, room);
    } else {
      fuse_reply_err(request, ENODATA);
    }
  });
}

void on_listxattr(fuse_req_t request, fuse_ino_t ino, size_t room) {
  answer(request, "list the attributes of", ino, [&](MountState& state) {
    std::string names;
    for (const std::string& name : state.tree.xattr_names(ino)) names += name + '\0';
    reply_value(request, names, room);
  });
}

void on_setxattr(fuse_req_t request, fuse_ino_t ino, const char* name, const char* value,
                 size_t size, int flags) {
  answer(request, "set an attribute of", ino, [&](MountState& state) {
    const bool refused = is_unenforced(name);
    if (!refused) state.tree.set_xattr(ino, name, {value, size}, flags);
    fuse_reply_err(request, refused ? EOPNOTSUPP : 0);
  });
}

void on_removexattr(fuse_req_t request, fuse_ino_t ino, const char* name) {
  answer(request, "remove an attribute of", ino, [&](MountState& state) {
    state.tree.remove_xattr(ino, name);
    fuse_reply_err(request, 0);
  });
}

}  // namespace

void add_xattr_requests(fuse_lowlevel_ops& operations) {
  operations.getxattr = on_getxattr;
  operations.listxattr = on_listxattr;
  operations.setxattr = on_setxattr;
  operations.removexattr = on_removexattr;
}

}  // namespace ckptfs
