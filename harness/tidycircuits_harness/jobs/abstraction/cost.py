"""What a part of a run costs, roughly: its patched passes and its readout fits."""

from tidycircuits_harness.jobs.abstraction.rows import Part
from tidycircuits_harness.jobs.abstraction.runs import Run
from tidycircuits_harness.jobs.work import Cost
from tidycircuits_schemas.kinds.abstractions import MAPS, n_parameters

_RECOMPUTED = 0.25  # the share of a pass that a patch reaches, on average
_ADAM = 60  # operations that take as long as one step on one weight, besides its products


def cost_of(run: Run, part: Part) -> Cost:
    system, n_variables, splits = run.system, len(run.task.sizes), run.tuples.split
    n_val, n_scored = (splits == "val").sum(), (splits != "train").sum()
    n_rows, (n_layers, n_tokens, d) = (~run.task.shift).sum(), system.shape
    if run.declared and (part.arm == "declared" or part.replicates):
        cells = [(run.declared.cell.hyper, run.declared.cell.budget)]
    elif part.replicates:  # the claim's cell is not known yet
        cells = [(run.maps[0], run.budgets[len(run.budgets) // 2])]
    else:
        cells = [(hyper, b) for hyper in part.maps or run.maps for b in run.budgets]
    n_records = max(1, len(part.replicates) or len(run.hypotheses) * (part.arm != "declared"))

    if run.design == "locked":
        tried, fits, steps = (64, 64, 25) if part.arm == "random_site" else (8, run.n_sites / 4, 25)
        passes = len(cells) * (tried * n_val + n_records * n_scored)
    else:
        fits, steps = n_records, 100
        beams = [4 * b - 3 for b in {b for _, b in cells}] if part.arm != "declared" else [0]
        passes = n_records * sum(beam * run.n_sites * n_val + n_scored for beam in beams)
    weights = sum(
        n_parameters(hyper, b * d, max(run.task.sizes), None)
        * (1 + 2 * (MAPS[hyper] == "mlp1_relu"))
        for hyper, b in cells
    )
    fitting = n_variables * fits * steps * weights * (_ADAM + 4 * n_rows)
    held = 16 * len(run.task.prompts) * n_layers * n_tokens * d
    return Cost(
        float(passes * _RECOMPUTED * system.flops + fitting), 10 * system.n_parameters + 2 * held
    )
