"""Circuits of different graphs are not compared, and groups are not split by what is."""

import polars as pl
import pytest

import tidycircuits as tc
from circuit_files import KEPT, eap_json
from designs import edge_frame, random_circuits


@pytest.mark.parametrize(
    "verb",
    [
        tc.jaccard_gap,
        tc.circuit_size,
        tc.core_summary,
        tc.sharing_levels,
        tc.draw_stability,
        tc.combine_circuits,
        tc.noise_floor,
        tc.anatomy,
        tc.hubs,
        lambda rows: tc.subtract_circuits(rows.filter(draw=1), rows.filter(draw=2)),
    ],
)
def test_joint_and_split_circuits_are_compared_only_once_collapsed(verb):
    joint = edge_frame(random_circuits(2, 2)).with_columns(port=pl.lit("joint"))
    ported = pl.col("dst").str.starts_with("a") & (pl.col("draw") == 1)
    mixed = pl.concat(
        [joint.filter(~ported), *(joint.filter(ported).with_columns(port=pl.lit(p)) for p in "qv")]
    )

    with pytest.raises(tc.InputError, match=r"different graphs.*collapse"):
        verb(mixed)

    assert tc.collapse_ports(mixed).equals(joint.sort(joint.columns))


def test_groups_may_be_split_by_seed_but_not_by_what_is_compared():
    rows = edge_frame(random_circuits())

    assert tc.jaccard_gap(rows, by="seed").drop("seed").equals(tc.jaccard_gap(rows))
    with pytest.raises(tc.InputError, match="works across draws"):
        tc.jaccard_gap(rows, by="draw")


def test_import_warns_of_mixed_ports_and_its_cure_works(cli, tmp_path):
    (tmp_path / "a.json").write_text(eap_json())
    (tmp_path / "b.json").write_text('[["tok_embeds", "a0.h1"], ["m0", "a1.h0"]]')
    command = [
        "import",
        tmp_path / "store",
        tmp_path / "{condition}.json",
        "--model",
        "toy",
        "--draw",
        1,
    ]

    assert "--collapse-ports --replace" in cli(*command).err
    assert "different graphs" in cli("analyze", tmp_path / "store", "pairs", status=2).err
    complement = tc.complement_circuits(
        tc.open(tmp_path / "store").edges.filter(condition="a"),
        models=tc.open(tmp_path / "store").models,
    )
    assert not cli(*command, "--collapse-ports", "--replace").err

    assert len(complement) == 46 - len(KEPT)
    assert tc.analyze(tc.open(tmp_path / "store"), "pairs")["jaccard"].item() == 2 / 4
