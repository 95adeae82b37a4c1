"""The default's simulated cost over the cheaper of always resending and always extending, on a seeded grid.

python -m tests.benchmarks.cost_grid [SEED [CELLS]]

The planner was developed on seeds 1 to 4, so the default is one that it has not been fitted to.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean

from tests.support.workloads import EXTENDING, grid, of_kind
from toolshift import ContextOverflow


def costs(cell):
    model, arguments = cell
    workload, found = of_kind(**arguments), []
    for strategy in ("auto", "resend", EXTENDING[model]):
        try:
            found.append(float(workload.play(model, strategy=strategy).cost))
        except ContextOverflow:
            found.append(float("inf"))
    return found


def main(seed=5, count=210):
    cells = list(grid(seed, count))
    with ProcessPoolExecutor() as pool:
        rows = [(auto / min(fixed), auto, *fixed) for auto, *fixed in pool.map(costs, cells)]
    print("Simulated. The worst cells: ratio, then dollars by default, resending and extending.")
    for row, cell in sorted(zip(rows, cells, strict=True), key=lambda it: -it[0][0])[:12]:
        print(*(f"{figure:.3f}" for figure in row), cell[0], *(f"{key}={value}" for key, value in cell[1].items()))
    print(f"{count} cells: at most {max(rows)[0]:.3f}, geometric mean {geometric_mean(row[0] for row in rows):.3f}")
    for name, column in (("resending", 2), ("extending", 3)):
        ratios = [row[1] / row[column] for row in rows if row[column] < float("inf")]
        print(
            f"Over always {name}: {min(ratios):.2f} to {max(ratios):.2f}, geometric mean {geometric_mean(ratios):.3f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
