"""Draws the scaling plot: python -m benchmarks.plot RESULTS.json PICTURE.png"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

PANELS = {
    "Forward trees, 31 layers": r"forward trees, 31 x (\d+)",
    "Arborescence, real distances": r"arborescence, (\d+) nodes, real",
    "Tree edit distance, 3 pairs": r"tree edit, 3 pairs of (\d+)",
    "Top 1,000 subtrees and the count": r"top 1000 .* 31 x (\d+)",
}


def main(results, picture):
    runs = json.loads(Path(results).read_bytes())["benchmarks"]
    figure = Figure(figsize=(15, 6.5), layout="constrained")
    grid = figure.subplots(2, len(PANELS), sharex=True)
    for (time, memory), (title, pattern) in zip(grid.T, PANELS.items(), strict=True):
        curves = defaultdict(list)
        for run in runs:
            if match := re.match(pattern, run["group"]):
                info = run["extra_info"]
                curves[info["who"]].append(
                    (int(match[1]), 1e3 * info["seconds"], info["megabytes"])
                )
        for who, points in curves.items():
            sizes, milliseconds, megabytes = zip(*sorted(points), strict=True)
            style = {"color": "grey", "linestyle": ":"} if "limit" in who else {"marker": "o"}
            time.loglog(sizes, milliseconds, label=who, **style)
            if "limit" not in who:
                memory.plot(sizes, megabytes, **style)
        time.set(title=title, ylabel="ms")
        time.legend(fontsize="small")
        memory.set(xlabel="tokens", ylabel="peak extra memory, MB")
    memory.set_xticks([], minor=True)
    memory.set_xticks([128, 512, 1400, 4096], ["128", "512", "1,400", "4,096"])
    figure.savefig(picture, dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
