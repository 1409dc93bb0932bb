"""Print the manual's tables from the output of ``sweep.py``, given as one or more files."""

import sys

import pandas as pd
from sweep import MODELS, SHAPES, SIZES

NOTABLE = 0.15  # seconds, for a call's median at the largest size


def markdown(cells, corner):
    lines = [[corner, *cells.columns], ["---", *["--:"] * cells.shape[1]]]
    lines += [[label, *row] for label, row in cells.fillna("").iterrows()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def seconds(value, stopped=False):
    return f"over {value:g}" if stopped else f"{value:.2g}" if value < 10 else f"{value:.0f}"


def by_model_and_shape(times, call):
    rows = times[(times["call"] == call) & (times["rows"] == SIZES[-1])]
    rows = rows.assign(cell=list(map(seconds, rows["seconds"], rows["stopped"])))
    cells = rows.pivot(index="model", columns="shape", values="cell")
    return markdown(cells.reindex(index=list(MODELS), columns=SHAPES), f"`{call}()`, s")


def by_call(times):
    largest = times[times["rows"] == SIZES[-1]].groupby("call")["seconds"].median()
    names = times["call"].map(lambda name: f"`{name}`")
    quick = largest.index[largest < NOTABLE].drop("fit", errors="ignore")
    names[times["call"].isin(quick)] = f"{len(quick)} others"
    groups = times.groupby([names, "rows"])["seconds"]
    middle, worst = groups.median().unstack(), groups.max().unstack()
    stopped = times.groupby([names, "rows"])["stopped"].any().unstack()
    cells = middle.map(seconds) + "; " + worst.map(seconds).mask(stopped, "stopped")
    order = middle[SIZES[-1]].sort_values(ascending=False).index
    return markdown(cells.loc[order].rename(columns="{:,} rows".format), "Call: median; worst, s")


times = pd.concat(map(pd.read_csv, sys.argv[1:]), ignore_index=True)
times["stopped"] = times["error"] == "stopped"
times = times[times["error"].isna() | times["stopped"]]  # a refusal is no timing
print(f"{len(times):,} timings, of which {times['stopped'].sum()} were stopped.")
for table in (*(by_model_and_shape(times, call) for call in ("fit", "summary")), by_call(times)):
    print(f"\n{table}")
