#include "checkpoint/latest.h"

#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/console.h"
#include "cli/quantities.h"
#include "cli/remote_store.h"
#include "cli/reports/json.h"
#include "ops/host/plain_folder.h"
#include "remote/remotes.h"
#include "vfs/paths.h"

namespace ckptfs::cli {
namespace {

using checkpoint::LatestChoice;

constexpr std::chrono::seconds kListingPatience{10};

checkpoint::Newest order_of(const Arguments& arguments) {
  return arguments.has("--by-time") ? checkpoint::Newest::by_time : checkpoint::Newest::by_step;
}

std::string shown_or_dot(const Arguments& arguments, const std::string& path) {
  const std::string text = arguments.shown(path);
  return text.empty() ? "." : text;
}

// Brings in the remote's changes, if there is one. Returns what prevented that, or "".
std::string list_remote(daemon::Owner& owner, Tree& tree, const Arguments& arguments) {
  try {
    if (remote::Remotes::of(tree).mirror() != nullptr) {
      owner.follow_remote(kListingPatience);
    } else if (arguments.has(kRemoteAloneOption.name)) {
      show_remote(owner, arguments);
    }
    return "";
  } catch (const Error& error) {
    if (error.code() == ECANCELED) throw;
    return fmt::format("the remote cannot be listed, and may have newer tags: {}", error.what());
  }
}

Exit print_choice(const LatestChoice& choice, const Arguments& arguments, Output& output) {
  const bool as_json = arguments.has("--json");
  const std::string folder = shown_or_dot(arguments, arguments.value("DIR"));
  std::optional<std::string> newest;
  if (choice.path) newest = shown_or_dot(arguments, *choice.path);
  std::optional<std::string> doubt;
  if (!choice.doubt.empty()) {
    doubt = choice.doubt;
    // An empty answer would start the job from scratch.
    if (!newest) newest = choice.candidate ? shown_or_dot(arguments, *choice.candidate) : folder;
  }
  std::vector<Json> passed_over;
  for (const auto& [path, reason] : choice.passed_over) {
    const std::string shown = shown_or_dot(arguments, path);
    passed_over.push_back(Json::object({{"path", shown}, {"reason", reason}}));
    if (!as_json) output.note(fmt::format("passed over {}: {}", shown, reason));
  }
  std::optional<std::string> saved_later;
  if (choice.saved_later) saved_later = arguments.shown(*choice.saved_later);
  if (saved_later && !as_json) {
    output.note(
        fmt::format("{} has a lower step but was saved later; if the run went back to an "
                    "earlier step, use --by-time",
                    *saved_later));
  }

  if (as_json) {
    output.line(json_text(Json::object({{"path", json_or_null(newest)},
                                        {"doubt", json_or_null(doubt)},
                                        {"saved_later", json_or_null(saved_later)},
                                        {"passed_over", passed_over}})));
  } else if (!newest) {
    fail(ENOENT, "{} holds no complete checkpoint", folder);
  } else if (printable(*newest) != *newest && !doubt) {
    fail(EILSEQ, "the path {} cannot be printed as it is; rename it", *newest);
  } else {
    if (doubt) output.note("cannot tell which checkpoint is the latest: " + *doubt);
    output.line(*newest);
  }
  if (doubt) return Exit::undecided;
  return newest ? Exit::done : Exit::failed;
}

// TAG may be gone by now, so it is found by the end of its path that fits below DIR.
std::string path_of_known_tag(Tree& tree, const std::string& folder, std::string_view text) {
  std::vector<std::string> paths{""};
  const std::vector<std::string_view> names = split(text, '/');
  for (size_t i = names.size(); i-- > 0;) paths.push_back(join_path(names[i], paths.back()));
  const auto exists = [&](std::string_view path) {
    return follow_path(tree, kRootIno, join_path(folder, path)).has_value();
  };
  for (size_t i = paths.size(); i-- > 1;) {
    if (exists(paths[i])) return join_path(folder, paths[i]);
  }
  if (!names.empty() && names.back() == base_name(folder)) return folder;
  while (!exists(parent_path(paths.back())) && paths.size() > 2) paths.pop_back();
  return join_path(folder, paths.back());
}

// Where checkpoints are waited for.
struct Lookout {
  std::function<Tree&()> tree;           // valid until the next refresh
  std::function<std::string()> refresh;  // returns what prevented it, or ""
  // Set at each change of a tree that keeps itself up to date. Null for one that must be refreshed.
  std::atomic<bool>* has_changed = nullptr;
  bool may_wait = true;
};

Exit wait_for_newer(const Lookout& lookout, const Arguments& arguments, Output& output) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kTick{100};
  constexpr std::chrono::seconds kLongestPause{2};

  const auto start = Clock::now();
  const std::string& folder = arguments.value("DIR");
  const bool polls = lookout.has_changed == nullptr;
  std::atomic<bool> never = false;
  std::atomic<bool>& has_changed = polls ? never : *lookout.has_changed;
  std::string outage = lookout.refresh();
  if (!outage.empty()) output.note(outage);
  std::optional<checkpoint::KnownTag> known;
  if (const std::string text = arguments.find("TAG").value_or(""); !text.empty())
    known.emplace(lookout.tree(), path_of_known_tag(lookout.tree(), folder, text));
  const auto timeout = arguments.find("--timeout");
  const std::chrono::nanoseconds patience(timeout ? parse_duration(*timeout) : INT64_MAX);

  while (true) {
    has_changed = false;
    const auto looked = Clock::now();
    Tree& tree = lookout.tree();
    LatestChoice choice;
    const auto finds_newer = [&](bool reads) {
      choice = checkpoint::choose_latest(tree, folder, order_of(arguments), reads);
      return choice.path &&
             (!known || known->is_older_than(tree, *choice.path, order_of(arguments)));
    };
    // The tag that the caller has is not read again at every look.
    if (follow_path(tree, kRootIno, folder) && finds_newer(false) && finds_newer(true))
      return print_choice(choice, arguments, output);
    if (Clock::now() - start >= patience) {
      if (!polls) outage = lookout.refresh();
      const std::string& doubt = outage.empty() ? choice.doubt : outage;
      if (arguments.has("--json")) return print_choice({.doubt = doubt}, arguments, output);
      output.note(fmt::format("no {} checkpoint came within {}{}{}", known ? "newer" : "complete",
                              *timeout, doubt.empty() ? "" : "; ", doubt));
      return doubt.empty() ? Exit::failed : Exit::undecided;
    }
    if (!lookout.may_wait) {
      fail(EINVAL,
           "there is no such checkpoint yet, and waiting would keep the store from being "
           "mounted; mount it first, or use --remote");
    }
    // A large run takes a while to judge, and must not keep a core busy.
    const auto earliest = looked + 4 * (Clock::now() - looked);
    do {
      output.progress("Waiting", 0, 0);  // throws on Ctrl-C, and when the mount ends
      std::this_thread::sleep_for(kTick);
    } while (Clock::now() - start < patience &&
             (Clock::now() < earliest || (!has_changed && Clock::now() < looked + kLongestPause)));
    if (polls) outage = lookout.refresh();
  }
}

Exit run_latest(daemon::Owner& owner, Tree& tree, const Arguments& arguments, Output& output) {
  if (arguments.has("--wait")) {
    const bool is_remote_alone = arguments.has(kRemoteAloneOption.name);
    std::atomic<bool> has_changed = false;
    const auto subscription = tree.changes().subscribe([&](auto) { has_changed = true; });
    return wait_for_newer({.tree = [&]() -> Tree& { return tree; },
                           .refresh = [&] { return list_remote(owner, tree, arguments); },
                           .has_changed = is_remote_alone ? nullptr : &has_changed,
                           .may_wait = is_remote_alone || owner.is_lasting()},
                          arguments, output);
  }
  const std::string outage = list_remote(owner, tree, arguments);
  const Time now = tree.store().now();
  LatestChoice choice;
  try {
    choice = checkpoint::choose_latest(tree, arguments.value("DIR"), order_of(arguments));
  } catch (const Error& error) {
    // A program must be able to tell a run that has not begun from a failure.
    const bool has_not_begun =
        arguments.has("--json") && !follow_path(tree, kRootIno, arguments.value("DIR"));
    if ((outage.empty() && !has_not_begun) || error.code() != ENOENT) throw;
  }
  if (!outage.empty()) {
    choice.doubt = outage;
    if (!choice.candidate && !choice.passed_over.empty())
      choice.candidate = choice.passed_over.front().first;
  }
  if (checkpoint::Attempts* attempts = owner.attempts()) {
    attempts->note_unfinished(choice.unfinished, now);
    if (const auto tag = choice.path ? tree.resolve(*choice.path) : std::nullopt)
      attempts->note_finished(tag->ino);
  }
  return print_choice(choice, arguments, output);
}

Exit run_latest_on_plain_folder(Arguments& arguments, Output& output) {
  cancel_on_signals();
  const std::string folder = arguments.value("DIR");
  arguments.values["DIR"] = {folder.substr(1)};
  arguments.mount_point = "/";
  std::optional<ops::PlainFolder> listed;
  const Lookout lookout{.tree = [&]() -> Tree& { return listed->tree(); },
                        .refresh =
                            [&] {
                              listed.emplace(folder);
                              return std::string();
                            }};
  if (arguments.has("--wait")) return wait_for_newer(lookout, arguments, output);
  LatestChoice choice;
  try {
    lookout.refresh();
    if (follow_path(listed->tree(), kRootIno, folder.substr(1))) {
      choice = checkpoint::choose_latest(listed->tree(), folder.substr(1), order_of(arguments));
    } else if (!arguments.has("--json")) {
      fail(ENOENT, "{} does not exist", folder);
    }
  } catch (const Error& error) {
    if (error.code() == ENOENT || error.code() == ENOTDIR || error.code() == ECANCELED) throw;
    choice.doubt = error.what();  // which must not pass for a run that has not saved yet
  }
  return print_choice(choice, arguments, output);
}

void check_latest_usage(const Arguments& arguments) {
  for (const std::string_view name : {"TAG", "--timeout"}) {
    if (arguments.has(name) && !arguments.has("--wait")) fail(EINVAL, "{} needs --wait", name);
  }
}

}  // namespace

Command latest_command() {
  return {
      .name = "latest",
      .summary = "Print the newest complete checkpoint, to resume from",
      .details =
          "Passes over saves that were cut short, are still being written or cannot be\n"
          "read, and says why on standard error. A merged, applied, sparsified or frozen tag\n"
          "is printed only if there is no other. With none to print, the exit status is 1.\n"
          "If it cannot judge, as when the remote is out of reach or every tag is damaged, it\n"
          "prints the newest candidate, or else DIR, and the exit status is 3.\n"
          "Among names that differ only in their step, the highest is the newest; otherwise\n"
          "the last written. DIR may also be a plain folder, outside any mount.",
      .examples = {"ckptfs latest ckpt/run",
                   R"(from=$(ckptfs latest ckpt/run) || [ $? = 1 ] || exit 3)",
                   R"(python train.py ${from:+--resume "$from"})",
                   R"(while tag=$(ckptfs latest ckpt/run --wait "$tag"); do serve "$tag"; done)",
                   "ckptfs latest run --remote s3://bucket/prefix --json"},
      .parameters = {optional_argument("DIR", Kind::tree_path,
                                       "The folder that the trainer saves in (default: .)"),
                     optional_argument("TAG", Kind::text,
                                       "With --wait, the checkpoint that you have; may be empty"),
                     {"--wait", Kind::flag, "Wait until there is one, newer than TAG if given"},
                     {"--timeout", Kind::duration, "Stop waiting after this long", "TIME"},
                     {"--by-time", Kind::flag, "Ignore the steps in names"},
                     kRemoteAloneOption,
                     kJsonFlag},
      .check_usage = check_latest_usage,
      .run_on_owner = run_latest,
      .run_on_plain_folder = run_latest_on_plain_folder,
      .only_reads = true,
      .runs_on_remote = true};
}

}  // namespace ckptfs::cli
