"""Draws race.py's times against the link's rate."""

import statistics
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from race_runs import RATES

STYLES: dict[str, dict[str, Any]] = {
    "Tandem": {"color": "#d1361f", "linewidth": 3},
    "One process": {"color": "#777777", "linestyle": ":"},
}


def draw(panels: dict[str, dict[str, list[list[float]]]], file: Path) -> None:
    """`panels` holds seconds by title, method, rate and seed."""
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tandem"})
    figure = Figure(figsize=(1.5 + 4 * len(panels), 3.8), layout="constrained")
    places = range(len(RATES))
    for axes, (title, lines) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        axes.set_prop_cycle(color=["#1f5fa8", "#6fb0e0", "#8455a8", "#2a8a4a", "#d99a1c"])
        for name, seconds in lines.items():
            (line,) = axes.plot(
                places, list(map(statistics.median, seconds)), label=name, **STYLES.get(name, {})
            )
            low, high = (list(map(end, seconds)) for end in (min, max))
            axes.fill_between(places, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.set(title=title, yscale="log", ylabel="Seconds", xlabel="Each host's link")
        axes.set_xticks(places, RATES.values())
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(file, metadata={"Date": None, "Creator": None})
