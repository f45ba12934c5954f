"""Draw the chart of docs/performance.md from the `--json` file of an `images` run: chart.py RESULTS PICTURE."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

rates = {name: result["rate"] for name, result in json.loads(Path(sys.argv[1]).read_text()).items()}
names = sorted(rates, key=rates.get)
best = max(rate for name, rate in rates.items() if not name.startswith("feedline"))
figure, axes = plt.subplots(figsize=(7.5, 3.4), layout="constrained")
colours = ["#2a6fb0" if name.startswith("feedline") else "#a6adb4" for name in names]
bars = axes.barh([name.replace("_", " ") for name in names], [rates[name] for name in names], color=colours)
axes.bar_label(bars, [f"{rates[name]:,.0f} ({rates[name] / best:.2f}x)" for name in names], padding=4)
axes.set(xlabel="images/s, and against the fastest peer", xlim=(0, 1.22 * max(rates.values())))
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(sys.argv[2], dpi=110)
