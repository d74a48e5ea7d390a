"""Do 95% intervals cover, and does the confidence set hold the best rule? On simulated trials.

python -m benchmarks.coverage [--draws 3000] [--only contrasts|effects] [--designs TEXT ...]
"""

import argparse

from benchmarks.coverage import contrasts, effects

HEADERS = {
    contrasts: ["Mean of 15 contrasts", "Lowest", "Highest", "Set holds the best", "When all tie"],
    effects: ["Covers"],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--draws", type=int, default=3000)
parser.add_argument("--only", choices=["contrasts", "effects"], default="")
parser.add_argument("--designs", nargs="+", default=[""], help="parts of their names")
arguments = parser.parse_args()
for kind, header in HEADERS.items():
    if kind.__name__.endswith(arguments.only):
        print(f"\n| Design | {' | '.join(header)} |\n|---|{'---|' * len(header)}")
        for name, design in kind.DESIGNS.items():
            if any(part in name for part in arguments.designs):
                shares = " | ".join(f"{x:.1%}" for x in kind.measure(design, arguments.draws))
                print(f"| {name} | {shares} |", flush=True)
