#pragma once

#include "formats/findings.h"

namespace ckptfs::formats {

inline constexpr size_t kHeadSize = 512;

// One file format. To add one, write these two functions and list them in inspect.cc.
struct Reader {
  std::string_view format;
  // `head` is the first kHeadSize bytes of the file, or all of a shorter one.
  bool (*recognizes)(ByteView head);
  // Throws Error to give up: the message becomes the layout's problem, and what was found until
  // then is kept. ENODATA marks the file as truncated, and so does reading past its end.
  void (*read)(const ByteSource& file, Findings& findings);
};

// What inspect() does once it has chosen a reader.
Layout inspect_with(const Reader& reader, const ByteSource& file);

// The first kHeadSize bytes, or all of a shorter file.
Bytes head_of(const ByteSource& file);

}  // namespace ckptfs::formats
