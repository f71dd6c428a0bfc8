"""Draws each series' compression ratios as a group of bars."""

from pathlib import Path
from typing import Any

COLORS = {
    "zstd": "#c7c7c7",
    "borg": "#8c8c8c",
    "zipnn": "#a6cee3",
    "zipnn-delta": "#5b9bd0",
    "xor-planes": "#1f4e79",
    "ckptfs": "#e6550d",
}
BAR_WIDTH = 0.9 / len(COLORS)

Panel = dict[str, dict[str, float]]  # by series, then by peer


def draw_panel(axes: Any, title: str, panel: Panel) -> None:
    for number, (peer, color) in enumerate(COLORS.items()):
        shift = (number - (len(COLORS) - 1) / 2) * BAR_WIDTH
        ratios = {x + shift: by[peer] for x, by in enumerate(panel.values()) if peer in by}
        bars = axes.bar(list(ratios), list(ratios.values()), BAR_WIDTH, color=color)
        if peer == "ckptfs":
            axes.bar_label(bars, fmt="%.1f", fontweight="bold", padding=2)
    axes.axhline(1, color="black", linewidth=0.6, linestyle="dashed")
    axes.set_xticks(range(len(panel)), list(panel))
    axes.set_title(title)
    axes.spines[["top", "right"]].set_visible(False)


def draw(panels: dict[str, Panel], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    # Text stays text, and ids and dates are fixed: equal results give an equal, small file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ckptfs", "font.size": 9})
    figure = Figure(figsize=(10.5, 3.8), layout="constrained")
    widths = [len(panel) for panel in panels.values()]
    (row,) = figure.subplots(1, len(panels), sharey=True, squeeze=False, width_ratios=widths)
    for axes, (title, panel) in zip(row, panels.items(), strict=True):
        draw_panel(axes, title, panel)
    row[0].set_ylabel("Raw size / stored size (dashed: a plain folder)")
    keys = [Patch(color=color, label=peer) for peer, color in COLORS.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.savefig(path, metadata={"Date": None})
