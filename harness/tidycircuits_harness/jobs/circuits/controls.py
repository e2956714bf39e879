"""From a study's [[controls]] blocks to the circuits that they derive."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tidycircuits_harness.jobs.circuits.derived import CircuitFamily, curve_families, families
from tidycircuits_harness.jobs.circuits.rows import edges_entry, scores_entry
from tidycircuits_harness.jobs.circuits.searches import Search
from tidycircuits_harness.jobs.work import ResolvedStudy
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.study.circuits import Controls
from tidycircuits_harness.study.methods import METHODS
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.metrics import CURVE_OF_AREA
from tidycircuits_schemas.store.circuits import Row, is_of_nodes


@dataclass(frozen=True)
class PlannedControls:
    """One block on one model: the circuits that it applies to, and what it derives."""

    controls: Controls
    circuits: list[Row]
    derived: list[CircuitFamily]


def plan_controls(
    resolved: ResolvedStudy,
    source: ModelSource,
    searches: list[Search],
    circuits: list[Row],
    stored: list[Row],
) -> list[PlannedControls]:
    """`circuits` are the study's, and `stored` those in the store. Blocks may overlap."""
    spared = {search.circuit["circuit_id"] for search in searches if not search.controlled}
    with_edges = [row for row in stored if resolved.store.owner(edges_entry(row))]
    blocks = []
    for controls in resolved.study.controls:
        if not controls.has_model(source.label):
            continue
        covered = [c for c in circuits if c["circuit_id"] not in spared and controls.covers(c)]
        parents = _discovered(covered)
        stored_parents = _discovered(filter(controls.covers, with_edges))
        derived = list(families(controls, source.graph, parents, stored_parents))
        if controls.curve:
            derived += curve_families(source.graph, _ranked(resolved, controls, searches, stored))
        blocks.append(PlannedControls(controls, covered, derived))
    whole = _joined(family for block in blocks for family in block.derived)
    return [replace(block, derived=[whole[f.name] for f in block.derived]) for block in blocks]


def _discovered(circuits: Iterable[Row]) -> list[Row]:
    """Nothing is derived from a circuit of nodes."""
    return [c for c in circuits if c["kind"] == "discovered" and not is_of_nodes(c)]


def _ranked(
    resolved: ResolvedStudy, controls: Controls, searches: list[Search], stored: list[Row]
) -> list[Row]:
    """A row per curve: each set of scores under MIB's two rankings, and under its own rule."""
    if resolved.study.discovery:
        ranked = [(s.scored, s.circuit["selection"]) for s in searches if s.scored]
    else:
        with_scores = [row for row in stored if resolved.store.owner(scores_entry(row))]
        ranked = [(row, row["selection"] or "magnitude") for row in with_scores]
    scores_any = any(METHODS[block.method].score for block in resolved.study.discovery)
    if not (ranked or controls.all or scores_any):
        raise InputError("a curve needs scored edges: add a [[discovery]] with nested or eap-ig")
    rows = {
        (row["circuit_id"], rule): row | {"selection": rule}
        for row, own_rule in ranked
        for rule in (own_rule, *CURVE_OF_AREA.values())
    }
    return [row for _, row in sorted(rows.items()) if controls.covers(row)]


def _joined(derived: Iterable[CircuitFamily]) -> dict[str, CircuitFamily]:
    """Each family once, with the members that any block asks for."""
    whole: dict[str, CircuitFamily] = {}
    for family in derived:
        earlier = whole.setdefault(family.name, family)
        if earlier.parents != family.parents:
            raise InputError(
                "two [[controls]] blocks take a majority or union of the same circuits over "
                "different draws; keep it in one of them"
            )
        members = {row["circuit_id"]: row for row in (*earlier.circuits, *family.circuits)}
        ordered = sorted(members.values(), key=lambda row: row["sharing"] or 0)
        whole[family.name] = replace(family, circuits=tuple(ordered))
    return whole
