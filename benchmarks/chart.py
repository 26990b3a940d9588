"""Draws the ratios in the manual's tables of benchmarks, so that the two cannot disagree."""

import re

import harness
import matplotlib.pyplot as plt

PEERS = "scikit-learn|glum|skglm|sortedl1|HiGHS|optax|plain JAX|NumPy|qpax"


def main():
    page = (harness.ROOT / "docs/reference/benchmarks.md").read_text(encoding="utf-8")
    found = re.findall(
        rf"^\| ([^|]+) \|[^|]+\|[^|]*(?:{PEERS})[^|]*\| ([\d.]+)×", page, re.MULTILINE
    )
    rows = sorted((float(ratio), work.replace("`", "")) for work, ratio in found)
    ratios, names = zip(*rows, strict=True)
    ax = plt.subplots(figsize=(8, 0.19 * len(rows) + 0.8), layout="constrained")[1]
    colours = ["C0" if ratio >= 1 else "C3" for ratio in ratios]
    ax.barh(range(len(rows)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    ax.set_yticks(range(len(rows)), names, fontsize=8)
    ax.set(xscale="log", xlabel="the rival's time over radojax's", ylim=(-1, len(rows)))
    ax.set_xticks(ticks := (0.1, 0.2, 0.5, 1, 2, 5, 10, 20), [f"{tick}×" for tick in ticks])
    ax.axvline(1, color="black", linewidth=0.8)
    ax.figure.savefig(harness.ROOT / "docs/figures/ratios.png", dpi=110)


if __name__ == "__main__":
    main()
