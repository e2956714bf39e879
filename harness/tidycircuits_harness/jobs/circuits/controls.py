"""From a study's [[controls]] blocks to the circuits that they derive."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tidycircuits_harness.jobs.circuits.derived import Family, curve_families, families
from tidycircuits_harness.jobs.circuits.rows import edges_unit
from tidycircuits_harness.jobs.circuits.searches import Search
from tidycircuits_harness.jobs.resolved import Setting
from tidycircuits_harness.models.loading import ModelSource
from tidycircuits_harness.study.circuits import Controls
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.jobs import unit_name


@dataclass(frozen=True)
class Controlled:
    """One block on one model: the circuits that it applies to, and what it derives."""

    controls: Controls
    circuits: list[Row]
    derived: list[Family]


def plan_controls(
    setting: Setting,
    source: ModelSource,
    searches: list[Search],
    found: list[Row],
    known: list[Row],
) -> list[Controlled]:
    """`found` are the study's circuits, and `known` those in the store. Blocks may overlap."""
    spared = {search.circuit["circuit_id"] for search in searches if not search.controlled}
    with_edges = [row for row in known if setting.store.owner(edges_unit(row))]
    blocks = []
    for controls in setting.study.controls:
        if not controls.has_model(source.label):
            continue
        own = [row for row in found if row["circuit_id"] not in spared and controls.covers(row)]
        parents = (
            [row for row in rows if row["kind"] == "discovered" and controls.covers(row)]
            for rows in (own, with_edges)
        )
        derived = list(families(controls, source.graph, *parents))
        if controls.curve:
            derived += curve_families(source.graph, _ranked(setting, controls, searches, known))
        blocks.append(Controlled(controls, own, derived))
    whole = _joined(family for block in blocks for family in block.derived)
    return [replace(block, derived=[whole[f.name] for f in block.derived]) for block in blocks]


def _ranked(
    setting: Setting, controls: Controls, searches: list[Search], known: list[Row]
) -> list[Row]:
    """The sets of scores that get a curve, each with the rule that ranks its edges."""
    scored = {search.unit: search.circuit for search in searches}
    rules = {(s.needs[0], s.circuit["selection"]) for s in searches if s.job == "select"}
    if not setting.study.discovery:
        scored = {unit_name("scores", row["circuit_id"]): row for row in known}
        rules = {
            (unit, row["selection"] or "magnitude")
            for unit, row in scored.items()
            if setting.store.owner(unit)
        }
    if not (rules or controls.all or any(block.size for block in setting.study.discovery)):
        raise InputError("a curve needs scored edges: add a [[discovery]] with eap or eap-ig")
    rows = (scored[unit] | {"selection": rule} for unit, rule in sorted(rules))
    return [row for row in rows if controls.covers(row)]


def _joined(derived: Iterable[Family]) -> dict[str, Family]:
    """Each family once, with the members that any block asks for."""
    whole: dict[str, Family] = {}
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
