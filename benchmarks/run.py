"""The whole comparison of speed and memory: `python benchmarks/run.py`.

Every library and job gets a new process. Cold is the first call, compilation included; warm is the
fastest later one. A ratio is the best peer's figure over ours. The run fails if answers differ.
"""

import argparse
import os
import platform
from importlib.metadata import version

import crf
import first
import hmm
import nuts
import scale
from measuring import device, isolated
from peers import LIBRARIES

SECTIONS = "hmm", "restarts", "crf", "nuts", "first", "growth", "memory", "limits"


def plot(ratios, path):
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for found in ratios.values() for name, *_ in found))
    canvas = Figure((8, 1 + 0.22 * len(names)), layout="constrained")
    ax = canvas.subplots()
    for (bits, found), colour in zip(ratios.items(), ("C0", "C1"), strict=False):
        labels, warm, cold = zip(*found, strict=True)
        places = [names.index(x) for x in labels]
        ax.plot(warm, places, "o", color=colour, label=f"float{bits}, warm")
        ax.plot(cold, places, "o", color=colour, mfc="none", label=f"float{bits}, cold")
    ax.axvline(1, color="0.3", lw=1)
    ax.set(xscale="log", xlabel="times as fast as the fastest peer", ylim=(len(names), -1))
    ax.set_xticks(ticks := [0.1, 0.2, 0.5, 1, 2, 5, 10, 20], map(str, ticks))
    ax.set_yticks(range(len(names)), [name.replace(" x ", " \u00d7 ") for name in names], size=8)
    ax.grid(color="0.9")
    canvas.legend(loc="outside upper center", ncols=4, frameon=False)
    canvas.savefig(path, dpi=100)


def main():
    parser, peers = argparse.ArgumentParser(description=__doc__), list(LIBRARIES)[1:]
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--bits", nargs="+", type=int, choices=(32, 64), default=(32, 64))
    parser.add_argument(
        "--peers", nargs="+", choices=peers, default=peers, help="of the HMM's jobs"
    )
    parser.add_argument("--plot", metavar="FILE", help="where to draw the ratios")
    chosen, ratios = parser.parse_args(), {}
    versions = ", ".join(f"{x} {version(x)}" for x in ("jax", "numpyro", *chosen.peers))
    print(f"{isolated(device)}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(versions)
    comparisons = {
        "hmm": lambda x64: hmm.compare(hmm.PROBLEMS, chosen.peers, x64),
        "restarts": hmm.restarts,
        "crf": crf.headline,
        "nuts": nuts.compare,
    }
    for name in (x for x in comparisons if x in chosen.only):
        for bits in chosen.bits:
            print(f"\n## {name}, float{bits}")
            if found := comparisons[name](bits == 64):
                ratios.setdefault(bits, []).extend(found)
                if chosen.plot:
                    plot(ratios, chosen.plot)
    reports = {"first": first.report, "growth": scale.growth, "memory": scale.memory}
    for name, report in (reports | {"limits": scale.limits}).items():
        if name in chosen.only:
            print(f"\n## {name}")
            report()


if __name__ == "__main__":
    main()
