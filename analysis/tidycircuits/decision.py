"""The answer: do the conditions have different circuits, and does it matter?"""

import numpy as np
import polars as pl

from tidycircuits.design import edge_rows, group_keys, matching, view
from tidycircuits.frames import Frame, Names, Row, groups, key_types, result
from tidycircuits.function.advantage import EQUIVALENCE_LEVEL, least_margin, worst_bound
from tidycircuits.function.cube import Cube, cube_of
from tidycircuits.function.transfer import advantage_row
from tidycircuits.inference.resampling import ALPHA
from tidycircuits.structure.jaccard import gap_terms
from tidycircuits_schemas.errors import InputError

_GAP = {"gap": "estimate", "gap_low": "conf_low", "gap_high": "conf_high", "gap_p_value": "p_value"}
_EXTRA = {"worst_condition": pl.String} | dict.fromkeys(
    ["worst_bound", "margin", "least_margin", *_GAP], pl.Float64
)


def verdict(
    edges: Frame,
    metrics: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    margin: float = 0.05,
    chance: float = 0.0,
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    seed: int = 0,
    as_published: bool = False,
) -> pl.DataFrame:
    """One row per group, with a `verdict` and its `reason` in a sentence.

    genuine         the own-condition advantage in accuracy is above `margin`
    phantom         the edges differ between conditions, but the advantage is within the margin,
                    and no single condition's can reach twice the margin
    no_difference   the same, but no difference in edges was detected
    inconclusive    anything else, including circuits whose accuracy is less than halfway from
                    `chance` to the model's

    The estimate is the advantage of `transfer`, and `gap` that of `jaccard_gap`; both intervals
    are 90%, and the unit is the circuit. `least_margin` is the smallest margin within which the
    circuits are equivalent. The paper has no such rule: `as_published` feeds this one the paper's
    interval and structural test.
    """
    check_margin(margin)
    if not 0 <= chance < 1:
        raise InputError(f"chance is {chance}, but must be an accuracy, such as 0.5")
    kept = edge_rows(edges, circuits, "discovered")
    rows = view(metrics, "accuracy", ablation, granularity, split)
    results = rows.filter(kind="discovered")
    keys = group_keys(by, kept, results)
    columns = [*keys, "kind"]
    everything = pl.concat(
        [f.select(columns).unique() for f in (kept, results)], how="vertical_relaxed"
    )

    verdicts, circuits_of = [], {tuple(key.values()): part for key, part in groups(kept, keys)}
    for key, _ in groups(everything, keys):
        gap: Row = {"reason": "the circuits' edges are missing"}
        if (values := tuple(key.values())) in circuits_of:
            gap = gap_terms(circuits_of[values], EQUIVALENCE_LEVEL, seed, as_published)[-1]
        cube = cube_of(matching(results, key), rows, key)
        row: Row = key | {"term": "advantage", "conf_level": EQUIVALENCE_LEVEL, "margin": margin}
        row |= {name: gap.get(source) for name, source in _GAP.items()}
        if fault := _design_fault(cube):
            fault += "" if cube.draws or gap.get("p_value") is None else f" {_edges_alone(gap)}"
            verdicts.append(row | {"verdict": "inconclusive", "reason": fault})
            continue
        row |= advantage_row(cube.values, EQUIVALENCE_LEVEL, seed, as_published)
        worst, bound = worst_bound(cube.values)
        row |= {"worst_condition": cube.conditions[worst], "worst_bound": bound}
        row["least_margin"] = least_margin(row, bound)
        label, reason = _decide(row, gap, _unfaithful(cube, chance))
        verdicts.append(row | {"verdict": label, "reason": reason})
    return result(verdicts, key_types(everything, keys) | {"verdict": pl.String}, _EXTRA)


def check_margin(margin: float) -> None:
    if not 0 < margin < 1:
        raise InputError(f"margin is {margin}, but must be a fraction of accuracy, such as 0.05")


def _design_fault(cube: Cube) -> str | None:
    if not cube.draws:
        return (
            "The circuits have not been evaluated under this ablation, granularity and split, and "
            "structure alone does not show a different mechanism."
        )
    if len(cube.conditions) < 2:
        return "There is only one condition with evaluated circuits."
    if len(cube.draws) < 2:
        return "There is one draw, and two are needed to tell conditions from discovery noise."
    return cube.missing and f"The design is incomplete: {cube.missing}."


def _unfaithful(cube: Cube, chance: float) -> str | None:
    """Circuits that do nothing are trivially equivalent, so they support no verdict."""
    own, model = cube.values.diagonal(axis1=1, axis2=2).mean(), cube.model.mean()
    if np.isnan(model):  # no model does better than 1
        if own - chance >= (1 - chance) / 2:
            return None
        return (
            f"The circuits may be unfaithful: their accuracy is {own:.3f}, and there are no "
            "results of the full model (kind full) to compare it with."
        )
    if model <= chance:
        return f"The model cannot do the task: its accuracy is {model:.3f}, and chance {chance:g}."
    if own - chance < (model - chance) / 2:
        return (
            f"The circuits are unfaithful: their accuracy of {own:.3f} is less than halfway from "
            f"chance ({chance:g}) to the model's {model:.3f}. Larger circuits may do."
        )
    return None


def _structure(gap: Row) -> str:
    parts = [f"Jaccard gap {gap['estimate']:z.3f}", f"p = {gap['p_value']:.2g}"]
    if "conf_low" in gap:
        parts.insert(1, f"90% interval {gap['conf_low']:z.3f} to {gap['conf_high']:z.3f}")
    return ", ".join(parts)


def _edges_alone(gap: Row) -> str:
    differ = gap["p_value"] <= ALPHA
    finding = "Their edges differ" if differ else "No difference in edges was detected"
    return f"{finding} between conditions ({_structure(gap)})."


def _decide(row: Row, gap: Row, unfaithful: str | None) -> tuple[str, str]:
    margin, low, high = row["margin"], row["conf_low"], row["conf_high"]
    effect = (
        f"the own-condition advantage in accuracy is {row['estimate']:z.3f} "
        f"(90% interval {low:z.3f} to {high:z.3f})"
    )
    if unfaithful:
        return "inconclusive", unfaithful
    if low > margin:
        return "genuine", f"The circuits are specialised: {effect}, above the margin of {margin:g}."
    failed = {
        f"the lower bound is not above {-margin:g}": low <= -margin,
        f"the upper bound is not below {margin:g}": high >= margin,
        f"one condition's advantage may exceed {2 * margin:g}": row["worst_bound"] >= 2 * margin,
    }
    if any(failed.values()):
        return "inconclusive", (
            f"Neither specialisation nor equivalence is shown: {effect}; "
            f"{' and '.join(bound for bound, fails in failed.items() if fails)} (the worst "
            f"condition is {row['worst_condition']}, up to {row['worst_bound']:.3f} from 0)."
        )
    effect += f", within the margin of {margin:g}"
    if gap.get("p_value") is None:
        return "inconclusive", f"The circuits are equivalent: {effect}. Structure: {gap['reason']}."
    structure = _structure(gap)
    if gap["p_value"] <= ALPHA:
        return "phantom", (
            f"The circuits differ in their edges ({structure}) but are interchangeable: {effect}."
        )
    return "no_difference", (
        f"No difference in edges was detected ({structure}), and the circuits are "
        f"interchangeable: {effect}."
    )
