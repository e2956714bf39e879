"""From what a file holds of a circuit of nodes to the circuits that are stored."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from tidycircuits.io.formats.parsed import Identity, naming, needed_graph
from tidycircuits.io.importing.circuits import CircuitStager, NamedCircuit
from tidycircuits.io.importing.selecting import SelectionRules
from tidycircuits.io.importing.summary import CircuitRead
from tidycircuits.verbs.structure.nodes import in_order_of_merit, selection_name
from tidycircuits.verbs.structure.selection import merit, tie_note
from tidycircuits_schemas.errors import InputError, argument_or_flag, option
from tidycircuits_schemas.graph import Graph, node_fault
from tidycircuits_schemas.reading.node_lists import all_mlps, lists_only_heads
from tidycircuits_schemas.store.circuits import OF_NODES, is_of_nodes
from tidycircuits_schemas.tables import NODES

_SCORE = pl.col("score")


def add_nodes(
    stager: CircuitStager, circuit: NamedCircuit, listed: pl.DataFrame
) -> list[CircuitRead]:
    """Stage its scores and its selections, and return a record for each selection."""
    identity = circuit.identity
    known = stager.learnt_graph(circuit, "joint")
    with naming(circuit.source):
        graph = needed_graph(known, "a circuit of nodes")
    nodes = _checked(listed, graph, circuit)
    if stager.negate:
        nodes = nodes.with_columns(score=0 - _SCORE)
    is_list = circuit.parsed.is_flat and lists_only_heads(nodes["node"], identity)
    mlps = pl.DataFrame({"node": all_mlps(graph) if is_list else []}, {"node": pl.String})
    notes = list(circuit.parsed.notes)
    if len(mlps):
        notes.append(f"it names no MLP, so all {len(mlps)} are kept")

    if not is_of_nodes(identity):
        rule = identity["selection"]
        identity = identity | {"selection": selection_name(rule) if rule else OF_NODES}
    read = CircuitRead(
        file=circuit.source,
        format=circuit.parsed.format,
        identity=identity,
        graph=str(graph),
        ports=None,
        n_possible=len(graph.nodes) - 2,
        notes=notes,
        of_nodes=True,
    )
    rules = stager.rules
    scored = nodes.drop_nulls("score")
    is_our_ranking = identity["kind"] == "scored" and not rules.has_rule
    is_wanted_as_scores = rules.has_rule or rules.scores_only or is_our_ranking
    if len(scored) and (is_wanted_as_scores or _ranks_all(nodes, graph, circuit)):
        stager.staging.add_circuit(NODES, identity | {"kind": "scored"}, scored, circuit.source)
        read = replace(read, n_scored=len(scored))
        if rules.scores_only or is_our_ranking:
            return [read]

    records = []
    with naming(circuit.source):
        for columns, rule, kept in _selections(nodes, rules, read.n_scored is not None):
            ties = rule and tie_note(scored["score"], kept["score"].drop_nulls(), rules.selection)
            kept = pl.concat([kept, mlps], how="diagonal")
            if kept.is_empty():
                raise InputError("no head or MLP is selected")
            selected = identity | columns
            if selected["kind"] == "scored":
                selected["kind"] = "discovered"
            stager.staging.add_circuit(NODES, selected, kept, circuit.source)
            record = replace(read, identity=selected, rule=rule, n_kept=len(kept))
            records.append(replace(record, notes=[*notes, ties]) if ties else record)
    return records


def _checked(listed: pl.DataFrame, graph: Graph, circuit: NamedCircuit) -> pl.DataFrame:
    """With a `score`, and without `input` and `logits`, which every circuit has."""
    if "score" not in listed:
        listed = listed.with_columns(score=pl.lit(None, pl.Float64))
    seen: dict[str, int] = {}
    for i, (node, score) in enumerate(listed.select("node", _SCORE.is_finite()).rows()):
        fault = None if node in ("input", "logits") else node_fault(node, graph)
        if seen.setdefault(node, i) != i:
            fault = f"{node} is listed twice, also at {circuit.place(seen[node])}"
        if score is False:
            fault = f"the score of {node} is not finite"
        if fault:
            raise InputError(f"{circuit.place(i)}: {fault}")
    return listed.filter(~pl.col("node").is_in(["input", "logits"]))


def _ranks_all(nodes: pl.DataFrame, graph: Graph, circuit: NamedCircuit) -> bool:
    """Whether the scores are of candidates, and not just remarks on the nodes that are kept."""
    n_heads = nodes["node"].str.starts_with("a").sum()
    lists_every_head = n_heads == graph.n_layers * graph.n_heads
    return lists_every_head and not is_of_nodes(circuit.identity)


def _selections(
    nodes: pl.DataFrame, rules: SelectionRules, is_ranking: bool
) -> Iterator[tuple[Identity, str | None, pl.DataFrame]]:
    """By the user's rules, under which unscored nodes stay as in EAP-IG, or else the file's own."""
    if not (is_ranking and rules.has_rule):
        has_flags = "kept" in nodes and (nodes["kept"].n_unique() > 1 or not is_ranking)
        if is_ranking and not has_flags:
            rule = argument_or_flag("`top_k` or `threshold`", "--top-k N or --threshold T")
            raise InputError(
                f"it holds scores of nodes and no selection; pass {rule} to select nodes, or "
                f"{option('scores_only', True)}"
            )
        yield {}, None, nodes.filter("kept") if has_flags else nodes
        return

    by = rules.selection
    if by == "greedy":
        raise InputError(f"{option('selection', by)} selects edges, and this is a circuit of nodes")
    ranked = in_order_of_merit(nodes.drop_nulls("score"), by)
    unscored = nodes.filter(_SCORE.is_null())
    named = {"selection": selection_name(by)}
    for size in rules.top_k:
        if size > len(ranked):
            raise InputError(
                f"{option('top_k')} is {size:,}, but only {len(ranked):,} nodes are scored"
            )
        yield named | {"size": size}, f"the top {size:,} ({by})", ranked.head(size).vstack(unscored)
    for threshold in rules.threshold:
        passing = ranked.filter(merit(ranked["score"].to_numpy(), by) >= threshold)
        rule = f"those from {threshold:g} up ({by})"
        yield named | {"threshold": threshold}, rule, passing.vstack(unscored)
