#!/usr/bin/env python3
"""Draws the output of `mpipmem-bench --json`: one chart a suite, one panel a group."""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

Figure = dict[str, Any]


def draw_group(axes: Any, name: str, figures: list[Figure]) -> None:
    """Bars are medians and whiskers the range. The first, in grey, is the baseline."""
    figures = [figure for figure in figures if figure["unit"] == figures[0]["unit"]]
    medians = [figure["median"] for figure in figures]
    spread = [
        [figure["median"] - figure["min"] for figure in figures],
        [figure["max"] - figure["median"] for figure in figures],
    ]
    colours = ["#999999"] + ["#2b6cb0"] * (len(figures) - 1)
    bars = axes.barh([figure["variant"] for figure in figures], medians, xerr=spread, color=colours)
    ratios = [f" {figure['ratio']:.3g}×" if figure["ratio"] else "" for figure in figures]
    axes.bar_label(bars, ratios, fontsize=8)
    axes.set_title(f"{name} ({figures[0]['unit']})", loc="left", fontsize=10)
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)


def draw_suite(figures: list[Figure], path: Path) -> None:
    groups = {name: list(rows) for name, rows in itertools.groupby(figures, lambda f: f["group"])}
    heights = [0.6 + 0.25 * len(rows) for rows in groups.values()]
    chart, panels = plt.subplots(
        len(groups),
        figsize=(8, sum(heights) + 0.2),
        height_ratios=heights,
        squeeze=False,
        layout="constrained",
    )
    for (axes,), (name, rows) in zip(panels, groups.items(), strict=True):
        draw_group(axes, name, rows)
    chart.savefig(path, dpi=90)
    plt.close(chart)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="what mpipmem-bench --json printed")
    parser.add_argument("directory", type=Path, help="where SUITE.png goes")
    options = parser.parse_args()

    figures = [entry for entry in json.loads(options.results.read_text()) if "median" in entry]
    options.directory.mkdir(parents=True, exist_ok=True)
    for suite, rows in itertools.groupby(figures, lambda figure: figure["suite"]):
        draw_suite(list(rows), options.directory / f"{suite}.png")


if __name__ == "__main__":
    main()
