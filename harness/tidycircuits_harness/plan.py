"""From a study and a store to the jobs that are missing."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from tidycircuits_harness.auto_circuit import require_installed
from tidycircuits_harness.models import ModelSource, find_model
from tidycircuits_harness.study import Discovery, Study, read_study
from tidycircuits_harness.tasks.prompts import Prompts, SetKey, study_prompts
from tidycircuits_schemas.checks import describe
from tidycircuits_schemas.circuits import Row, circuit_row
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Mask
from tidycircuits_schemas.jobs import Claims, Recipe, claims_of, unit_name
from tidycircuits_schemas.store import DiskStore
from tidycircuits_schemas.tables import CONDITIONS, IDENTITY, METRIC_SOURCES, MODELS

# Part of every job's identity. Raise a number when a change gives that method other results.
_VERSIONS = {"acdc": 1, "acdc-fast": 1, "auto-circuit": 1, "eap": 1, "eap-ig": 1}


@dataclass(frozen=True)
class Fact:
    """A job that needs no weights: a model's description, a condition's rank or a prompt set."""

    recipe: Recipe
    tables: dict[str, pa.Table]
    unit: str
    digest: str


@dataclass(frozen=True)
class Search:
    """A job that finds one circuit (kind `discover` or `select`) or scores all edges (`score`)."""

    recipe: Recipe
    circuit: Row
    train: SetKey
    scored: Row | None = None  # for `select`, the circuit that holds the scores

    @property
    def unit(self) -> str:
        table = "scores" if self.recipe.kind == "score" else "edges"
        return unit_name(table, self.circuit["circuit_id"])


def label(circuit: Row) -> str:
    """A circuit in a line of progress."""
    if circuit["kind"] == "full":
        return f"{circuit['model']}, the full model"
    rest = {name: circuit[name] for name in IDENTITY[2:] if circuit[name] != "discovered"}
    return f"{circuit['model']}, {circuit['method']}, {describe(rest)}"


def evaluation_key(circuit: Row, test: SetKey) -> dict[str, Any]:
    return {
        "circuit_id": circuit["circuit_id"],
        "test_condition": test.condition,
        "test_draw": test.draw,
        "test_split": test.split,
        "ablation": "resample",
        "granularity": "edge",
    }


class Plan:
    """Every job that a study asks for. Making one checks all the study's input."""

    def __init__(self, path: Path, store: DiskStore) -> None:
        self.store = store
        self.study: Study = read_study(path)
        try:
            sources = [find_model(name, path.parent) for name in self.study.models]
            self.models = {source.label: source for source in sources}
            if len(self.models) < len(sources):
                raise InputError("two models are folders of the same name, which is their label")
            self.prompts: Prompts = study_prompts(self.study.task, path.parent, sources)
            self.facts = {fact.unit: fact for fact in self._facts()}
            self.searches = self._searches()
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def clashes(self) -> dict[str, Recipe]:
        """The units that the store holds otherwise than the study would make them."""
        found = {
            unit: fact.recipe
            for unit, fact in self.facts.items()
            if self.store.digest_of(unit) not in (None, fact.digest)
        }
        for search in self.searches:
            owner = self.store.owner(search.unit)
            if owner and owner.recipe.settings != search.recipe.settings:
                found[search.unit] = search.recipe
        return found

    def completes(self, unit: str) -> bool:
        """Whether the study only fills in what an imported row of `models` left empty."""
        if unit not in self.facts or "models" not in self.facts[unit].tables:
            return False
        (old,), (new,) = (
            self.store.read_unit(unit).to_pylist(),
            self.facts[unit].tables["models"].to_pylist(),
        )
        return all(value in (None, new[name]) for name, value in old.items())

    def missing_searches(self, model: str) -> list[Search]:
        ours = [search for search in self.searches if search.circuit["model"] == model]
        return [search for search in ours if not self.store.owner(search.unit)]

    def circuits(self, model: str) -> list[Row]:
        """The circuits to evaluate: the study's own, or if it finds none, all that have edges."""
        rows = [search.circuit for search in self.searches if search.recipe.kind != "score"]
        if not self.study.discovery:
            stored = self.store.read("circuits").to_pylist()
            rows = [
                row for row in stored if self.store.owner(unit_name("edges", row["circuit_id"]))
            ]
        return [row for row in rows if row["model"] == model]

    def missing_evaluations(self, model: str) -> dict[SetKey, list[Row]]:
        """Per test set, the circuits of its draw with no result yet, measured or imported."""
        n_edges = self.models[model].graph.n_edges()
        full = circuit_row({"model": model, "method": "none", "kind": "full"}, n_edges)
        missing = defaultdict(list)
        for circuit in [full, *self.circuits(model)]:
            for test in self.prompts.sets:
                if test.split == "test" and circuit["draw"] in (None, test.draw):
                    key = evaluation_key(circuit, test).values()
                    units = [unit_name("metrics", *key, metric) for metric in METRIC_SOURCES]
                    if not any(map(self.store.owner, [unit_name("outcomes", *key), *units])):
                        missing[test].append(circuit)
        return missing

    def mask(self, circuit: Row) -> Mask:
        """A stored circuit's edges in the graph of its model."""
        rows = self.store.read_unit(unit_name("edges", circuit["circuit_id"])).to_pydict()
        try:
            if set(rows["port"]) - {"joint"}:
                raise InputError("it has q, k and v ports, and the engine has joint ones")
            graph = self.models[circuit["model"]].graph
            return graph.mask(zip(rows["src"], rows["dst"], strict=True))
        except InputError as error:
            raise InputError(f"cannot evaluate the circuit ({label(circuit)}): {error}") from None

    def inputs(self, model: str, prompts: SetKey) -> Claims:
        return {
            unit: self.facts[unit].digest for unit in (unit_name("models", model), prompts.unit)
        }

    def _facts(self) -> Iterator[Fact]:
        for source in self.models.values():
            row = _model_row(source)
            yield _fact("models", row, pa.Table.from_pylist([row], MODELS.schema))
        stored = {row["condition"]: row for row in self.store.read("conditions").to_pylist()}
        for condition, rank in self.prompts.ranks.items():
            row = {"condition": condition, "rank": rank}
            if stored.get(condition, {}).get("rank") != rank:
                yield _fact("conditions", row, pa.Table.from_pylist([row], CONDITIONS.schema))
        for key, rows in self.prompts.sets.items():
            yield _fact("prompts", key._asdict() | self.prompts.origin, rows)

    def _searches(self) -> list[Search]:
        """Searches on the same prompts are neighbours, so that they can share their preparation."""
        found: dict[str, Search] = {}
        for model in self.models:
            for cell in self.prompts.cells:
                for i, block in enumerate(self.study.discovery, start=1):
                    try:
                        for search in self._expand(block, model, SetKey(*cell, "train")):
                            if found.setdefault(search.unit, search).recipe != search.recipe:
                                raise InputError(
                                    "an earlier block gives its circuits the same name, with "
                                    'other settings; tell them apart with variant = "NAME"'
                                )
                    except InputError as error:
                        raise InputError(f"in discovery[{i}], {error}") from None
        return list(found.values())

    def _expand(self, block: Discovery, model: str, train: SetKey) -> Iterator[Search]:
        rows = self._discovery_prompts(block, train)
        identity: Row = {"model": model, "method": block.method, "variant": block.variant}
        identity |= {"condition": train.condition, "draw": train.draw}
        settings: dict[str, Any] = {"prompts": len(rows), "version": _VERSIONS[block.method]}
        if block.method == "eap-ig":
            identity["variant"] = block.variant or block.integrate
            settings |= {"integrate": block.integrate, "steps": block.steps}

        def search(job: str, scored: Row | None = None, **own: object) -> Search:
            recipe = Recipe(job, identity | own | settings, self.inputs(model, train))
            return Search(recipe, circuit_row(identity | own), train, scored)

        for threshold in block.threshold:
            yield search("discover", kind="discovered", threshold=threshold, seed=block.seed)
        if block.size:
            if max(block.size) > (n_edges := self.models[model].graph.n_edges()):
                raise InputError(f"size is {max(block.size)}, but {model} has {n_edges} edges")
            yield (scoring := search("score", kind="scored"))
            for size in block.size:
                yield search(
                    "select",
                    scoring.circuit,
                    kind="discovered",
                    size=size,
                    selection=block.selection,
                )

    def _discovery_prompts(self, block: Discovery, train: SetKey) -> pa.Table:
        cell = f"condition {train.condition}, draw {train.draw}"
        if train not in self.prompts.sets:
            raise InputError(f"{cell} has no prompts in the train split")
        rows = self.prompts.sets[train][: block.prompts]
        if len(rows) < (block.prompts or 0):
            raise InputError(f"prompts is {block.prompts}, but {cell} has {len(rows)} to train on")
        if block.size and rows["wrong"].null_count:
            raise InputError(f"{block.method} needs a wrong answer for every prompt of {cell}")
        if block.method == "auto-circuit":
            require_installed()
            if len({len(ids) for ids in rows["clean"].to_pylist()}) > 1:
                raise InputError(
                    f"auto-circuit needs prompts of one length, and {cell} has several"
                )
        return rows


def _fact(name: str, settings: dict[str, Any], rows: pa.Table) -> Fact:
    ((unit, content),) = claims_of({name: rows}).items()
    return Fact(Recipe(name, settings | {"content": content}), {name: rows}, unit, content)


def _model_row(source: ModelSource) -> Row:
    graph = source.graph
    return {
        "model": source.label,
        "revision": source.revision,
        "n_layers": graph.n_layers,
        "n_heads": graph.n_heads,
        "blocks": "parallel" if graph.parallel else "serial",
        "ports": "joint",
        "n_edges": graph.n_edges(),
        "n_parameters": source.n_parameters,
    }
