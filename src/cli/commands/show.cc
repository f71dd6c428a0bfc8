#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"
#include "cli/reports/report_text.h"
#include "cli/tensor_options.h"
#include "ops/reports/tag_summary.h"

namespace ckptfs::cli {
namespace {

std::vector<formats::Key> saved_keys_of(const formats::Tensor& tensor) {
  return tensor.path.empty() ? std::vector<formats::Key>{{.text = tensor.name}} : tensor.path;
}

Json saved_key_as_json(const formats::Key& key) {
  const auto number = whole_text_as<int64_t>(key.text);
  return key.kind != formats::Key::Kind::text && number ? Json(*number) : Json(key.text);
}

Json tensor_summary_as_json(const ops::TensorSummary& summary) {
  const formats::Tensor& tensor = *summary.tensor;
  return Json::object({{"name", tensor.name},
                       {"keys", json_list(saved_keys_of(tensor), saved_key_as_json)},
                       {"dtype", type_text(tensor)},
                       {"shape", tensor.shape},
                       {"role", key_of(summary.role)},
                       {"logical_bytes", summary.bytes},
                       {"stored_bytes", json_or_null(summary.stored_bytes)},
                       {"codings", summary.codings}});
}

Json file_summary_as_json(const ops::FileSummary& summary) {
  const formats::Layout& layout = *summary.file->layout;
  return Json::object({{"file", summary.file->path},
                       {"format", json_or_null(layout.format)},
                       {"problem", json_or_null(layout.problem)},
                       {"logical_bytes", summary.bytes},
                       {"stored_bytes", json_or_null(summary.stored_bytes)},
                       {"tensors", json_list(summary.tensors, tensor_summary_as_json)}});
}

Json tag_summary_as_json(const std::string& path, const ops::TagSummary& summary) {
  const auto share_as_json = [](const ops::ByteShare& share) {
    return Json::object({{"tensors", share.tensors},
                         {"logical_bytes", share.bytes},
                         {"stored_bytes", json_or_null(share.stored_bytes)}});
  };
  Json roles;
  for (size_t i = 0; i < checkpoint::kRoleCount; ++i) {
    roles[std::string(key_of(static_cast<checkpoint::Role>(i)))] =
        share_as_json(summary.by_role[i]);
  }
  roles["non_tensor"] = share_as_json(summary.non_tensor);
  return Json::object({{"path", path},
                       {"logical_bytes", summary.total.bytes},
                       {"stored_bytes", json_or_null(summary.total.stored_bytes)},
                       {"roles", roles},
                       {"files", json_list(summary.files, file_summary_as_json)}});
}

std::string stored_size_text(const std::optional<uint64_t>& bytes) {
  return bytes ? format_size(*bytes) : "-";
}

void add_tensor_tree(const ops::FileSummary& file, TextTable& table) {
  std::vector<formats::Key> open;  // the containers of the row above
  for (const ops::TensorSummary& summary : file.tensors) {
    std::vector<formats::Key> keys = saved_keys_of(*summary.tensor);
    const auto row_name = [&](size_t depth) {
      const formats::Key& key = keys[depth];
      return std::string(2 * (depth + 1), ' ') +
             (key.kind == formats::Key::Kind::position ? "[" + key.text + "]" : key.text);
    };
    const size_t leaf = keys.size() - 1;
    const size_t shared = std::ranges::mismatch(open, keys).in1 - open.begin();
    for (size_t depth = shared; depth < leaf; ++depth) table.add({row_name(depth)});
    const std::string codings = fmt::to_string(fmt::join(summary.codings, ", "));
    table.add({row_name(leaf), type_text(*summary.tensor),
               checkpoint::bracketed(summary.tensor->shape), format_size(summary.bytes),
               stored_size_text(summary.stored_bytes), codings});
    keys.pop_back();
    open = std::move(keys);
  }
}

void print_byte_shares(const ops::TagSummary& summary, Output& output) {
  TextTable table("<>>>>", {"CONTENT", "TENSORS", "SIZE", "STORED", "OF STORED"});
  const auto add = [&](const std::string& label, const ops::ByteShare& share) {
    const auto all = static_cast<double>(summary.total.stored_bytes.value_or(0));
    table.add({label, share.tensors > 0 ? std::to_string(share.tensors) : "",
               format_size(share.bytes), stored_size_text(share.stored_bytes),
               all > 0 ? percent_text(static_cast<double>(*share.stored_bytes) / all) : ""});
  };
  for (size_t i = 0; i < checkpoint::kRoleCount; ++i) {
    const ops::ByteShare& share = summary.by_role[i];
    if (share.tensors > 0) add(label_of(static_cast<checkpoint::Role>(i)), share);
  }
  add("not tensors", summary.non_tensor);
  add("whole tag", summary.total);
  table.print(output);
}

void print_tag_summary(const ops::TagSummary& summary, bool is_filtered, bool is_joined,
                       Output& output) {
  TextTable table("<<<>><", {"NAME", "TYPE", "SHAPE", "SIZE", "STORED", "CODING"});
  for (const ops::FileSummary& file : summary.files) {
    if (is_filtered && file.tensors.empty()) continue;
    const char* whereabouts = file.file->view->is_remote() ? "remote" : "not packed";
    table.add({file.file->path, file.file->layout->format, "", format_size(file.bytes),
               stored_size_text(file.stored_bytes),
               file.stored_bytes || is_joined ? "" : whereabouts});
    add_tensor_tree(file, table);
  }
  table.print(output);
  output.line("");
  print_byte_shares(summary, output);
}

Exit run_show(Tree& tree, const Arguments& arguments, Output& output) {
  const checkpoint::Tag tag = open_named_tag(tree, arguments, "TAG", output);
  const ops::NameFilter filter = name_filter_from(arguments);
  const ops::TagSummary summary = ops::summarize_tag(tree, tag, filter);
  if (arguments.has("--json")) {
    output.line(json_text(tag_summary_as_json(arguments.shown(tag.path), summary)));
  } else if (tag.files.empty()) {
    output.line("It holds no files.");
  } else {
    note_unread_tensors(tag, arguments, output);
    print_tag_summary(summary, !filter.include.empty(), arguments.has(kJoinedFlag.name), output);
  }
  return Exit::done;
}

}  // namespace

Command show_command() {
  return {.name = "show",
          .summary = "List a tag's files and tensors, and where its bytes go",
          .details =
              "Tensors appear in the nesting that was saved. Their names, which globs match, are\n"
              "their keys joined with dots. STORED counts the tag's own blocks, shared or not,\n"
              "without the bases of its deltas. No tensor is decoded.",
          .examples = {"ckptfs show ckpt/step-200",
                       "ckptfs show ckpt/last.ckpt --include 'state_dict.*' --json"},
          .parameters = {{"TAG", Kind::tree_path, "A tag, or one file"},
                         kIncludeOption,
                         kExcludeOption,
                         kJoinedFlag,
                         kJsonFlag},
          .run_on_tree = run_show,
          .only_reads = true};
}

}  // namespace ckptfs::cli
