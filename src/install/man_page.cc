#include <fmt/core.h>

#include "base/text.h"
#include "cli/help_text.h"
#include "install/describe.h"

namespace ckptfs::install {
namespace {

constexpr std::string_view kManHead = R"(.TH CKPTFS 1 "" "ckptfs )" CKPTFS_VERSION R"("
.nh
.ad l
.SH NAME
ckptfs \- a filesystem that stores ML checkpoints as exact deltas of each other
.SH SYNOPSIS
.B ckptfs
.I COMMAND
.RI [ ARGUMENT ...]
.SH DESCRIPTION
Point a training script's output folder at a mount. Each checkpoint is a folder, called a tag.
Files read back bit for bit, and the store holds only what changed between saves.
.PP
A TAG or DIR is a path inside a mount. With
.B \-\-store
it is a name inside that store instead, which needs neither a mount nor FUSE.
Sizes look like 512M or 1.5GiB, and times like 90s or 1h30m.
)";

constexpr std::string_view kManTail = R"(.SH FSTAB
.BR mount (8)
runs
.B mount.ckptfs
for the type ckptfs. It takes the options of
.B ckptfs mount
without their dashes, and
.BI setuid= USER
to serve the mount as that user.
.PP
.EX
/data/store /mnt/ckpt ckptfs setuid=me,cache=2G,nofail 0 0
.EE
.SH EXIT STATUS
0 done, 1 failed, 2 wrong usage, 3
.B latest
cannot judge.
.B run
passes on the status of its job.
.SH FILES
.TP
.I STORE/log
Errors of a mount.
.TP
.I ~/.config/ckptfs/NAME.conf
Sets STORE, DIR and OPTIONS for the systemd user unit ckptfs@NAME.
.SH SEE ALSO
.BR fusermount3 (1),
.BR fstab (5),
and the manual in share/doc/ckptfs.
)";

std::string roff(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '\\') {
      result += "\\e";
    } else if (c == '\'') {
      result += "\\(aq";
    } else if (c == '`') {
      result += "\\(ga";
    } else {
      result += c == '-' ? "\\-" : std::string(1, c);
    }
  }
  return result;
}

// The empty character keeps a line that starts with a dot from being a request.
std::string roff_lines(std::string_view text) {
  std::string result;
  for (const std::string_view line : split(text, '\n')) result += "\\&" + roff(line) + '\n';
  return result;
}

std::string man_entry(const cli::Parameter& parameter) {
  std::string head;
  if (!parameter.short_name.empty()) head = fmt::format("\\fB{}\\fR, ", roff(parameter.short_name));
  head += fmt::format("\\f{}{}\\fR", parameter.is_option() ? 'B' : 'I', roff(parameter.name));
  if (!parameter.value_name.empty()) head += fmt::format(" \\fI{}\\fR", roff(parameter.value_name));
  return fmt::format(".TP\n{}\n{}", head, roff_lines(parameter.help));
}

}  // namespace

std::string man_page() {
  std::string page(kManHead);
  std::string_view group;
  for (const cli::Command& command : cli::all_commands()) {
    if (command.group != group) page += fmt::format(".SH COMMANDS: {}\n", command.group);
    group = command.group;
    page += fmt::format(".SS {}\n{}.\n{}", roff(cli::usage_of(command)), roff(command.summary),
                        roff_lines(command.details));
    for (const cli::Parameter& parameter : cli::parameters_of(command)) {
      page += man_entry(parameter);
    }
    page += ".PP\n.EX\n";
    for (const std::string_view example : command.examples) page += roff_lines(example);
    page += ".EE\n";
  }
  return page + std::string(kManTail);
}

}  // namespace ckptfs::install
