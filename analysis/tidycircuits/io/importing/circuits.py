"""From what a file holds of one circuit to the circuits that are stored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from tidycircuits.core.shapes import checked_size, graph_of
from tidycircuits.io.edge_checks import check_edges, within_block
from tidycircuits.io.formats.parsed import Identity, ParsedCircuit, naming, without_placeholder
from tidycircuits.io.importing.paths import example_pattern
from tidycircuits.io.importing.selecting import SelectedEdges, SelectionRules
from tidycircuits.io.importing.signs import sign_warning
from tidycircuits.io.importing.staging import Staging
from tidycircuits.io.importing.summary import CircuitRead
from tidycircuits.verbs.structure.operations import join_ports
from tidycircuits_schemas.errors import InputError, argument_or_flag, counted, option
from tidycircuits_schemas.graph import Graph, known_graph
from tidycircuits_schemas.reading.reader import given_value
from tidycircuits_schemas.store.circuits import circuit_row, circuits_table
from tidycircuits_schemas.tables import CIRCUITS, EDGES, MODELS, SCORES
from tidycircuits_schemas.tables.checks import Locate, check_values, describe
from tidycircuits_schemas.tables.spec import IDENTITY_COLUMNS


class NamedCircuit(NamedTuple):
    parsed: ParsedCircuit
    identity: Identity
    source: str  # its file
    place: Locate  # of each of its edges


class ModelGraphs:
    """One graph per model label, so that circuits of different graphs never share a label."""

    def __init__(self, stored: pa.Table) -> None:
        self._declared = {row["model"]: graph_of(row) for row in stored.to_pylist()}
        self._learnt: dict[str, Graph] = {}
        self._ports: dict[str, str] = {}

    def get(self, model: str) -> Graph | None:
        return self._declared.get(model) or self._learnt.get(model) or known_graph(model)

    def declare(self, models: Iterable[dict[str, Any]], place: Locate) -> None:
        """Rows of a table of models, which come before what is known by name."""
        for i, row in enumerate(models):
            with naming(place(i)):
                checked_size(graph_of(row), split=row["ports"] == "split")
            self._declared[row["model"]] = graph_of(row)
            if learnt := self._learnt.pop(row["model"], None):
                self._check_agrees(row["model"], learnt)

    def learn(self, model: str, graph: Graph, ports: str) -> None:
        """The shape that a file or the user gives."""
        if self.get(model) is None:
            self._learnt[model] = graph
            self._ports[model] = ports
        self._check_agrees(model, graph)

    def learnt_rows(self) -> pa.Table:
        rows = [
            {
                "model": model,
                "n_layers": graph.n_layers,
                "n_heads": graph.n_heads,
                "blocks": graph.blocks,
                "ports": self._ports[model],
            }
            for model, graph in self._learnt.items()
        ]
        return pa.Table.from_pylist(rows, MODELS.schema)

    def _check_agrees(self, model: str, graph: Graph) -> None:
        known = self.get(model)
        if known and str(known) != str(graph):
            raise _other_model(str(graph), model, known)


def _other_model(shown: str, model: str, known: Graph) -> InputError:
    return InputError(
        f"its graph has {shown}, but the model {model} has {known}; give it the right model, or a "
        "label of its own"
    )


def identity_of(
    parsed: ParsedCircuit, given: Mapping[str, str], path_hints: Mapping[str, str], source: str
) -> Identity:
    """What the user gives must agree with what the file states, and overrides what it suggests."""
    identity = {}
    for column in IDENTITY_COLUMNS:
        values = []
        for said in (given, parsed.stated, parsed.hinted, path_hints):
            text = said.get(column.name)
            values.append(None if text is None else given_value(column, str(text), source).as_py())
        by_user, by_file, *_ = values
        if None not in (by_user, by_file) and by_user != by_file:
            raise InputError(
                f"{source}: its {column.name} is {by_file}, which disagrees with {by_user}"
            )
        identity[column.name] = next((v for v in values if v is not None), column.default)

    needed = ["model", "condition", "draw"] if identity["kind"] == "discovered" else ["model"]
    lacking = [name for name in needed if identity[name] is None]
    if "draw" in lacking and "seed" in given:
        raise InputError(
            f"{source}: it has a seed but no draw. A seed is another run on the same prompts; if "
            "each run sampled its own prompts, write {draw} for {seed}, and otherwise pass "
            f"{option('draw', 1)}"
        )
    if lacking:
        raise InputError(
            f"{source}: the file does not name its {', '.join(lacking)}; pass "
            f"{', '.join(map(option, lacking))}, or read paths with a pattern such as "
            f"{example_pattern()}"
        )
    check_values(CIRCUITS, circuits_table([circuit_row(identity)]), lambda _: source)
    return identity


@dataclass(frozen=True)
class CircuitStager:
    """Checks circuits, and stages their scores and selections. See `import_files`."""

    staging: Staging
    graphs: ModelGraphs
    rules: SelectionRules
    shape: Graph | None
    collapse_ports: bool
    negate: bool

    def add(self, circuit: NamedCircuit) -> list[CircuitRead]:
        """Returns a record for each selection, or one for scores from which none is made."""
        identity = circuit.identity
        edges, read = self._checked(circuit)
        if "score" in edges and not circuit.parsed.scores_are_thresholds:
            if self.negate:
                edges = edges.with_columns(score=0 - pl.col("score"))  # 0 stays 0, and not -0
            scores = edges.drop_nulls("score")
            if "meaning" not in scores:
                scores = scores.with_columns(meaning=pl.lit(circuit.parsed.meaning))
            if self.negate:
                scores = scores.with_columns(pl.col("meaning") + ", negated")
            read = self._with_scores(read, scores)
            is_our_export = circuit.parsed.needs_no_rule or identity["kind"] == "scored"
            as_it_is = is_our_export and not self.rules.has_rule
            scored = identity if as_it_is else _rekinded(identity, "discovered", "scored")
            self.staging.add_circuit(SCORES, scored, scores, circuit.source)
            if as_it_is or self.rules.scores_only:
                return [read]

        records = []
        for selection in self._selections(circuit, edges):
            selected = _rekinded(identity, "scored", "discovered") | selection.identity
            self.staging.add_circuit(EDGES, selected, selection.edges, circuit.source)
            records.append(
                replace(
                    read,
                    identity=selected,
                    rule=selection.rule,
                    n_kept=len(selection.edges),
                    notes=[*read.notes, *filter(None, [selection.note])],
                )
            )
        return records

    def learnt_graph(self, circuit: NamedCircuit, ports: str) -> Graph | None:
        """Its model's graph, with which all that the file and the user say of it must agree."""
        parsed = circuit.parsed
        model = circuit.identity["model"]
        given = self.shape
        if given and parsed.graph and not parsed.graph.has_mlps:
            given = replace(given, has_mlps=False)  # whether they would run in parallel is moot
        with naming(circuit.source):
            for shape in filter(None, (parsed.graph, given)):
                self.graphs.learn(model, shape, ports)
            graph = self.graphs.get(model)
            if graph:
                checked_size(graph, split=ports == "split")
            if graph and parsed.n_layers not in (None, graph.n_layers):
                raise _other_model(counted(parsed.n_layers or 0, "layer"), model, graph)
        return graph

    def _with_scores(self, read: CircuitRead, scores: pl.DataFrame) -> CircuitRead:
        """Doubtful signs are a warning where they choose the edges, and otherwise a note."""
        read = replace(read, n_scored=len(scores))
        doubt = sign_warning(scores, self.rules, self.negate)
        if doubt is None:
            return read
        if self.rules.ranks_by_sign:
            return replace(read, warning=doubt)
        return replace(read, notes=[*read.notes, doubt])

    def _checked(self, circuit: NamedCircuit) -> tuple[pl.DataFrame, CircuitRead]:
        """The edges in their model's graph, with ports joined if asked, and what to say of them."""
        parsed = circuit.parsed
        edges = parsed.edges
        notes = list(parsed.notes)
        ports = "joint"
        if (edges["port"] != "joint").any():
            ports = "collapsed" if self.collapse_ports else "split"
        graph = self.learnt_graph(circuit, "split" if ports == "split" else "joint")
        if parsed.may_have_placeholder:
            edges = without_placeholder(edges, graph)
        if self.shape and graph and graph.has_mlps and _touches_no_mlp(edges):
            notes.append("it names no MLP; if the model has none, its blocks are attention-only")

        if parsed.assumes_serial_blocks and graph and graph.parallel:
            idle = within_block(edges)
            if idle.any():
                notes.append(f"edges from a head to the MLP beside it, dropped: {idle.sum()}")
                edges = edges.filter(~idle)
        check_edges(edges, graph, circuit.place, finite=not parsed.scores_are_thresholds)
        if ports == "collapsed":
            edges = join_ports(edges, largest=parsed.scores_are_thresholds)
        return edges, CircuitRead(
            file=circuit.source,
            format=parsed.format,
            identity=circuit.identity,
            graph=str(graph) if graph else None,
            ports=ports if edges["dst"].str.starts_with("a").any() else None,
            n_possible=graph.n_edges(split=ports == "split") if graph else None,
            notes=notes,
        )

    def _selections(self, circuit: NamedCircuit, edges: pl.DataFrame) -> list[SelectedEdges]:
        """By the user's rules if there are scores to apply them to, or else the file's own."""
        is_flat = circuit.parsed.is_flat
        if "score" in edges and self.rules.has_rule:
            scores = edges.drop_nulls("score")
            where = f"{circuit.source} ({describe(circuit.identity)})"
            with naming(where if is_flat else circuit.source):
                if circuit.parsed.scores_are_thresholds:
                    return self.rules.from_thresholds(scores)
                return self.rules.from_scores(scores)
        if "kept" in edges:
            return [SelectedEdges({}, None, edges.filter("kept"))]

        rule = argument_or_flag("`top_k` or `threshold`", "--top-k N or --threshold T")
        advice = f"pass {rule} to select edges, or {option('scores_only', True)}"
        if is_flat:
            advice += f"; if it lists only kept edges, pass {option('table', 'edges')}"
        raise InputError(f"{circuit.source}: it holds scores and no selection; {advice}")


def _touches_no_mlp(edges: pl.DataFrame) -> bool:
    return not any(edges[end].str.starts_with("m").any() for end in ("src", "dst"))


def _rekinded(identity: Identity, old: str, new: str) -> Identity:
    """A circuit of any other kind keeps it."""
    return identity | {"kind": new} if identity["kind"] == old else identity
