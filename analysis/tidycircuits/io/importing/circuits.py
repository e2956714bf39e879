"""From what a file holds of one circuit to the circuits that are stored."""

from collections.abc import Iterator, Mapping

import polars as pl

from tidycircuits.core.frames import Row
from tidycircuits.io.formats.parsed import Found, informative
from tidycircuits.io.formats.registry import naming
from tidycircuits.io.importing.graphs import Graphs, check_edges, describe_graph, within_block
from tidycircuits.io.importing.options import Options
from tidycircuits.io.importing.staging import Staged
from tidycircuits.verbs.structure.operations import join_ports
from tidycircuits.verbs.structure.selection import best, merit, without_dead_ends
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.files import given_value
from tidycircuits_schemas.store.circuits import circuit_row, circuits_table
from tidycircuits_schemas.tables import CIRCUITS, EDGES, SCORES
from tidycircuits_schemas.tables.checks import Place, check_values, describe
from tidycircuits_schemas.tables.spec import IDENTITY_COLUMNS

_FLOAT32_ERROR = 1e-6


def identity_of(found: Found, given: Mapping[str, str], hints: Row, source: str) -> Row:
    """What the user gives must agree with what the file states, and overrides what it suggests."""
    identity = {}
    for column in IDENTITY_COLUMNS:
        name = column.name
        said = [given.get(name), found.stated.get(name), found.hinted.get(name), hints.get(name)]
        values = [None if v is None else given_value(column, str(v), source).as_py() for v in said]
        if None not in values[:2] and values[0] != values[1]:
            raise InputError(
                f"{source}: its {name} is {values[1]}, which disagrees with {values[0]}"
            )
        identity[name] = next((v for v in values if v is not None), column.default)
    needed = ["model", "condition", "draw"] if identity["kind"] == "discovered" else ["model"]
    if identity["draw"] is None and "draw" in needed and "seed" in given:
        raise InputError(
            f"{source}: it has a seed but no draw. A seed is another run on the same prompts; if "
            "each run sampled its own prompts, write {draw} for {seed}, and otherwise pass --draw 1"
        )
    if lacking := [name for name in needed if identity[name] is None]:
        raise InputError(
            f"{source}: the file does not name its {', '.join(lacking)}; pass "
            f"{', '.join(f'--{name}' for name in lacking)}, or read paths with a pattern such "
            "as --pattern '{condition}/{draw}.json'"
        )
    check_values(CIRCUITS, circuits_table([circuit_row(identity)]), lambda _: source)
    return identity


def stage(
    found: Found,
    identity: Row,
    source: str,
    place: Place,
    options: Options,
    graphs: Graphs,
    staged: Staged,
) -> Iterator[Row]:
    """Check a circuit and stage its scores and selections, with a row of the summary for each."""
    edges, summary = _checked(found, identity["model"], source, place, options, graphs)
    summary["circuit"] = identity
    scores = edges.drop_nulls("score") if "score" in edges else None
    if scores is not None and not found.are_thresholds:
        summary["n_scored"] = len(scores)
        if "meaning" not in scores:
            scores = scores.with_columns(meaning=pl.lit(found.meaning))
        as_it_is = (found.complete or identity["kind"] == "scored") and not options.has_rule
        scored = {"kind": "scored"} if identity["kind"] == "discovered" and not as_it_is else {}
        staged.add_circuit(SCORES, identity | scored, scores, source)
        if as_it_is or options.scores_only:
            yield summary
            return

    selections: list[tuple[Row, str | None, pl.DataFrame]]
    if scores is not None and options.has_rule:
        with naming(f"{source} ({describe(identity)})" if found.is_flat else source):
            selections = list(_by_rule(scores, options, found.are_thresholds))
    elif "kept" in edges:
        selections = [({}, None, edges.filter("kept"))]
    else:
        other = "; if it lists only kept edges, pass --table edges" if found.is_flat else ""
        raise InputError(
            f"{source}: it holds scores and no selection; pass --top-k N or --threshold T to "
            f"select edges, or --scores-only{other}"
        )
    selected = identity | ({"kind": "discovered"} if identity["kind"] == "scored" else {})
    for columns, rule, kept in selections:
        staged.add_circuit(EDGES, selected | columns, kept, source)
        yield summary | {"circuit": selected | columns, "rule": rule, "n_kept": len(kept)}


def _checked(
    found: Found, model: str, source: str, place: Place, options: Options, graphs: Graphs
) -> tuple[pl.DataFrame, Row]:
    """The edges in their model's graph, with ports joined if asked, and what to say of them."""
    edges, notes = informative(found.edges) if found.unsure else found.edges, list(found.notes)
    was_split = (edges["port"] != "joint").any()
    split = was_split and not options.collapse_ports
    with naming(source):
        for shape in filter(None, (found.graph, options.shape)):
            graphs.learn(model, shape, "split" if split else "joint")
    graph = graphs.get(model)
    if "ACDC" in found.format and graph and graph.parallel and (idle := within_block(edges)).any():
        notes.append(f"edges from a head to the MLP beside it, dropped: {idle.sum()}")
        edges = edges.filter(~idle)
    check_edges(edges, graph, place, finite=not found.are_thresholds)
    if was_split and not split:
        edges = join_ports(edges, largest=found.are_thresholds)
    ports = "split" if split else "collapsed" if was_split else "joint"
    return edges, {
        "format": found.format,
        "graph": graph and describe_graph(graph),
        "ports": ports if edges["dst"].str.starts_with("a").any() else None,
        "n_possible": graph and graph.n_edges(split=split),
        "notes": notes,
    }


def _by_rule(
    scores: pl.DataFrame, options: Options, are_thresholds: bool
) -> Iterator[tuple[Row, str, pl.DataFrame]]:
    """Each rule's columns of identity, the rule in words, and the edges that it keeps."""
    if are_thresholds:
        if options.top_k:
            raise InputError(
                "ACDC's values are the thresholds that removed edges, not effects, so --top-k "
                "cannot rank them; leave it out, or pass a --threshold that the run tried"
            )
        for threshold in options.threshold:
            kept = scores.filter(pl.col("score") > threshold * (1 + _FLOAT32_ERROR))
            yield {"threshold": threshold}, f"not removed at {threshold:g}", kept
        return

    by = options.selection
    named = {"selection": f"{by}, dead ends kept" if options.keep_dead_ends else by}
    chosen: list[tuple[Row, str, pl.DataFrame]] = []
    for size in options.top_k:
        if size > len(scores):
            raise InputError(f"--top-k is {size:,}, but only {len(scores):,} edges are scored")
        chosen.append(({"size": size}, f"the top {size:,} ({by})", best(scores, size, by)))
    for threshold in options.threshold:
        passing = scores.filter(merit(scores["score"].to_numpy(), by) >= threshold)
        rule = f"those from {threshold:g} up ({by})"
        chosen.append(({"threshold": threshold}, rule, passing))
    for columns, rule, kept in chosen:
        if options.keep_dead_ends:
            yield columns | named, rule, kept
        else:
            yield columns | named, f"{rule}, less dead ends", without_dead_ends(kept)
