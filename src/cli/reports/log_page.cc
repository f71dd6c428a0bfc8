#include "cli/reports/log_page.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/roles.h"
#include "cli/quantities.h"
#include "cli/reports/log_text.h"

namespace ckptfs::cli {
namespace {

constexpr std::string_view kPageStart =
    "<!DOCTYPE html>\n<html lang=\"en\"><meta charset=\"utf-8\">"
    "<meta name=\"generator\" content=\"ckptfs log\">\n";

constexpr std::string_view kPageStyle = R"(<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff; margin: 2em }
h1 { font-size: 1.5em; margin: 0; overflow-wrap: anywhere }
h2 { font-size: 1.15em; margin: 1.8em 0 .3em }
p { color: #555e6e; margin: .3em 0 .8em; max-width: 60em }
.scroll { overflow-x: auto }
table { border-collapse: collapse }
th, td { padding: 2px 10px; text-align: left; white-space: nowrap; font-weight: normal }
/* Long names lose their start, since steps and layers are numbered at the end. */
.name { display: block; width: fit-content; max-width: 20em; overflow: hidden;
  text-overflow: ellipsis; direction: rtl }
code { white-space: nowrap }
.tags thead th { color: #555e6e; border-bottom: 1px solid #ccd2dc }
.tags tbody tr:hover { background: #f1f4f9 }
.tags .number { text-align: right; font-variant-numeric: tabular-nums }
.tags .remarks { white-space: normal; min-width: 16em; overflow-wrap: anywhere }
.bar { width: 220px; height: 12px }
.bar div { height: 100%; background: #c9d3e3 }
.bar div div { background: #1f5fbf; min-width: 1px }
.heat td { min-width: var(--cell); height: 20px; padding: 0; border: 1px solid #fff;
  font-size: 11px; text-align: center }
.heat thead th { padding: 4px 0; vertical-align: bottom; font-size: 12px }
.heat thead .name { writing-mode: vertical-rl; rotate: 180deg; max-height: 14em; margin: auto }
.heat tbody th { position: sticky; left: 0; background: #fff; text-align: right; padding-left: 0 }
.heat tbody .name { margin-left: auto }
.key { display: inline-block; width: 2em; height: .9em; margin: 0 .4em 0 1.2em }
.ramp { width: 12em; margin: 0 .5em }
.same { background: #e9ebef }
.nan { background: #d11149; color: #fff }
label { margin-right: 1.5em }
#by-share:checked ~ .by-size, #by-size:checked ~ .by-share { display: none }
</style>
)";

// With more tags than this, cells are too narrow for figures.
constexpr size_t kMostTagsWithFigures = 24;

std::string html_text(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    escaped += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return escaped;
}

std::string html_name(std::string_view name) {
  return fmt::format(R"(<span class="name" title="{0}"><bdi>{0}</bdi></span>)", html_text(name));
}

// From pale yellow at 0 to dark blue at 1.
std::string heat_colour(double level) {
  constexpr std::array<std::array<double, 3>, 4> kStops{
      {{255, 250, 200}, {140, 210, 185}, {35, 140, 190}, {20, 35, 110}}};
  const double place = std::clamp(level, 0.0, 1.0) * (kStops.size() - 1);
  const size_t low = std::min(static_cast<size_t>(place), kStops.size() - 2);
  std::string colour = "#";
  for (size_t i = 0; i < 3; ++i) {
    const double value = std::lerp(kStops[low][i], kStops[low + 1][i], place - low);
    colour += fmt::format("{:02x}", std::lround(value));
  }
  return colour;
}

std::string storage_section(const ops::RunLog& log, const std::string& folder) {
  double largest = 1;
  for (const ops::TagFigures& figures : log.figures) {
    largest = std::max<double>({largest, 1.0 * figures.logical_bytes, 1.0 * figures.added_bytes});
  }
  std::string html = R"(<h2>Storage per tag</h2>
<p>The pale bar is the size of a tag's files, and the dark one what it added to the store.
A ~ marks an estimate from a sample of blocks.</p>
<div class="scroll"><table class="tags"><thead><tr><th>Tag<th>Written<th>Base
<th class="number">Size<th class="number">Added<th><th class="number">Changed<th></thead><tbody>
)";
  for (size_t i = 0; i < log.tags.size(); ++i) {
    const ops::Descent& tag = log.tags[i];
    const ops::TagFigures& figures = log.figures[i];
    const auto logical = static_cast<double>(std::max<uint64_t>(1, figures.logical_bytes));
    html += fmt::format(
        R"(<tr><th>{}<td>{}<td>{}<td class="number">{}<td class="number">{}<td><div class="bar">)"
        R"(<div style="width:{:.2f}%"><div style="width:{:.2f}%"></div></div></div>)"
        R"(<td class="number">{}<td class="remarks">{})"
        "\n",
        html_name(tag_label(folder, tag.checkpoint.path)), format_time(tag.checkpoint.written),
        tag.base ? html_name(tag_label(folder, *tag.base)) : "", format_size(figures.logical_bytes),
        format_size(figures.added_bytes), 100 * logical / largest,
        100.0 * figures.added_bytes / logical,
        figures.change ? html_text(changed_share_text(*figures.change)) : "",
        html_text(tag_remarks(log, i, folder)));
  }
  return html + "</tbody></table></div>\n";
}

// One figure of each layer and tag, coloured on a logarithmic scale.
class HeatMap {
 public:
  using Figure = std::optional<double> (*)(const ops::ChangeEstimate&);

  HeatMap(const ops::RunLog& log, const std::string& folder, Figure figure) : figure_(figure) {
    const std::string optimizer_row = checkpoint::layer_for_role(checkpoint::Role::optimizer);
    for (size_t i = 0; i < log.tags.size(); ++i) {
      if (log.figures[i].layers.empty()) continue;
      for (const auto& [layer, change] : log.figures[i].layers) {
        rows_[layer][columns_.size()] = &change;
        const double value = figure(change).value_or(0);
        // Moments change a hundred times as much as weights, and would take up the scale.
        const bool is_outlier = layer == optimizer_row && log.figures[i].layers.size() > 1;
        if (is_outlier || value <= 0 || !std::isfinite(value)) continue;
        lowest_ = std::min(lowest_, value);
        highest_ = std::max(highest_, value);
      }
      columns_.push_back(tag_label(folder, log.tags[i].checkpoint.path));
    }
    // Without a least span, noise would fill the whole scale.
    if (highest_ == 0) highest_ = 1;
    lowest_ = std::min(lowest_, highest_ / 2);
  }

  std::string html(std::string_view css_class) const {
    std::string html = fmt::format(
        R"(<div class="{}"><p>{}<span class="key ramp" style="background:linear-gradient()"
        R"(to right,{},{},{},{});"></span>{}<span class="key same"></span>unchanged)"
        R"(<span class="key nan"></span>new NaN or Inf</p><div class="scroll">)"
        R"(<table class="heat" style="--cell:{}px"><thead><tr><th>)",
        css_class, percent(lowest_), heat_colour(0), heat_colour(1.0 / 3), heat_colour(2.0 / 3),
        heat_colour(1), percent(highest_), has_figures() ? 52 : 16);
    for (const std::string& column : columns_) html += "<th>" + html_name(column);
    html += "</thead><tbody>\n";
    for (const auto& [layer, cells] : rows_) {
      html += "<tr><th>" + html_name(layer);
      for (size_t column = 0; column < columns_.size(); ++column) {
        const auto found = cells.find(column);
        html += found == cells.end() ? "<td>" : cell(*found->second, layer, columns_[column]);
      }
      html += '\n';
    }
    return html + "</tbody></table></div></div>\n";
  }

 private:
  bool has_figures() const { return columns_.size() <= kMostTagsWithFigures; }

  static std::string percent(double value) {
    const bool is_whole = value >= 0.1 && value < 1000;
    return is_whole ? fmt::format("{:.0f}%", value * 100) : fmt::format("{:.2g}%", value * 100);
  }

  std::string cell(const ops::ChangeEstimate& change, const std::string& layer,
                   const std::string& tag) const {
    const std::optional<double> value = figure_(change);
    std::string text = value ? percent(*value) : "new";
    std::string look;
    if (change.met_non_finite) {
      text = "NaN/Inf";
      look = R"( class="nan")";
    } else if (value == 0) {
      look = R"( class="same")";
    } else if (value) {
      const double level = std::log(*value / lowest_) / std::log(highest_ / lowest_);
      look = fmt::format(R"( style="background:{}{}")", heat_colour(level),
                         level > 0.6 ? ";color:#fff" : "");
    }
    return fmt::format(R"(<td{} title="{} in {}: {}">{})", look, html_text(layer), html_text(tag),
                       text, has_figures() ? text : "");
  }

  using Cells = std::map<size_t, const ops::ChangeEstimate*>;

  const Figure figure_;
  std::vector<std::string> columns_;
  std::map<std::string, Cells, decltype(&natural_less)> rows_{natural_less};
  double lowest_ = INFINITY;
  double highest_ = 0;
};

std::string heat_section(const ops::RunLog& log, const std::string& folder) {
  const std::string heading = "<h2>Change by layer and step</h2>\n";
  if (std::ranges::all_of(log.figures, [](const auto& one) { return one.layers.empty(); })) {
    return heading + "<p>No tag has both tensors and a base to compare them with.</p>\n";
  }
  const HeatMap by_size(log, folder, [](const auto& change) { return change.relative_l2; });
  const HeatMap by_share(log, folder,
                         [](const auto& change) { return std::optional(change.share); });
  return heading + R"(<p>Each tag against its base, on a logarithmic scale. Large layers are sampled
unless the page was made with <code>--exact</code>, so a NaN may not show:
<code>--check-finite</code> looks at every value.</p>
<input type="radio" name="figure" id="by-size" checked>
<label for="by-size">L2 norm of the change, relative to the values</label>
<input type="radio" name="figure" id="by-share">
<label for="by-share">Share of values changed</label>
)" + by_size.html("by-size") +
         by_share.html("by-share");
}

}  // namespace

std::string render_log_page(const ops::RunLog& log, const std::string& folder) {
  return fmt::format(
      "{0}{1}<title>ckptfs log: {2}</title>\n<h1>{2}</h1>\n<p>{3}</p>\n{4}{5}</html>\n", kPageStart,
      kPageStyle, html_text(folder.empty() ? "All tags" : folder), log_totals(log),
      storage_section(log, folder), heat_section(log, folder));
}

void require_room_for_log_page(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return;
  if (S_ISREG(status.st_mode)) {
    Bytes start(kPageStart.size());
    start.resize(Os::real().open(path, Os::Open::read)->read_some(0, start));
    if (start.empty() || text_of(start) == kPageStart) return;
  }
  fail(EEXIST, "{} exists and is no page of `ckptfs log`; name another file", path);
}

void write_log_page(const std::string& path, std::string_view page) {
  require_room_for_log_page(path);
  // Os would make the file for its owner alone, and a page is for showing.
  if (!Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644))) {
    fail_errno("write", path);
  }
  Os::real().open(path, Os::Open::replace)->write(0, bytes_of(page));
}

}  // namespace ckptfs::cli
