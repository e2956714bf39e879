"""The trained control, whose abstraction is known, and the subspaces in which it lies."""

import numpy as np
import pytest
import torch

import tidycircuits as tc
from tidycircuits_harness import extract
from tidycircuits_harness.jobs.abstraction import equality
from tidycircuits_harness.jobs.abstraction.transformer import Transformer

STUDY = """
[mdl]
setting = "equality"
model_seed = 11
maps = "default_dense"
budgets = [1, 2]

[mdl.candidate]
hypothesis = "H_agree"
sites = { left = [[2, 4]], right = [[2, 4]] }
subspace = 4
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("equality")
    (folder / "study.toml").write_text(STUDY)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(equality, "_STEPS", 500)
        extract(folder / "study.toml", folder / "store", progress=False)
    return tc.open(folder / "store")


def test_the_planted_abstraction_is_found_whole_and_accepted_in_subspaces(store):
    rows = tc.mdl_summary(store).select("run_id", "hypothesis", "sites", "verdict", "copies").rows()

    assert rows == [
        ("equality-calibrated", "H_agree", "left (1,1); right (1,3)", "supported", None),
        ("equality-declared-subspace4", "H_agree", "left (2,4); right (2,4)", "supported", None),
    ]
    assert tc.validate(store) == []


def test_subspaces_are_stored_at_right_angles_and_paid_for(store):
    run_id = "equality-declared-subspace4"
    bases = store.table("mdl_sites").filter(run_id=run_id)["basis"].drop_nulls()
    vectors = np.reshape(bases.to_list(), (8, equality.WIDTH))
    assert vectors @ vectors.T == pytest.approx(np.eye(8), abs=1e-5)

    records = tc.mdl_records(store, run_id=run_id)
    of_readout, of_subspace = 4 * 2 + 2, 4 * (32 - 4)
    assert records["n_parameters"].to_list() == [2 * (of_readout + of_subspace)] * 21
    n_train = len(store.table("mdl_inputs").filter(run_id=run_id, readout_split="train"))
    expected = np.log2(2 * 3 * 4) + 2 * np.log2(15) + 244 * np.log2(n_train) / 2
    assert records["l_struct"].to_list() == pytest.approx([expected] * 21)


def test_the_twins_bits_give_the_same_answer_and_are_no_equalities():
    task = equality.equality_task("equality")
    tokens = torch.tensor(equality.tokens_of(task))
    a, b, c, d, _ = np.array([prompt.text.split() for prompt in task.prompts]).T
    left, right = a == b, c == d

    own, twins = (equality.planted_bits(tokens, twin=twin).numpy().T for twin in (False, True))

    assert (own == [left, right]).all()
    assert (task.values == own).all()
    assert ((twins[0] == twins[1]) == (left == right)).all()
    assert 0.4 < (twins == own).mean() < 0.6


@pytest.mark.parametrize("group", [((1, 1),), ((1, 3), (2, 3)), ((0, 2), (3, 4)), ((3, 0),)])
def test_a_patch_within_subspaces_and_its_gradient_are_those_of_plain_torch(group):
    task = equality.equality_task("equality")
    tokens, meaning = equality.tokens_of(task), equality.meaning_of_words(task)
    model = equality.build(0, twin=False, trained=False)
    network = Transformer(model.for_engine(torch.device("cpu")), tokens, meaning)
    random = np.random.default_rng(0)
    base, source = random.choice(len(tokens), (2, 40))
    wanted = random.choice(2, 40)
    drawn = torch.tensor(random.normal(size=(len(group), equality.WIDTH, 3))).float()
    drawn.requires_grad_()

    def frames():  # the engine's stream is centred
        return torch.linalg.qr(drawn - drawn.mean(1, keepdim=True)).Q

    with torch.enable_grad():
        given = model.streams(model.embedded(torch.tensor(tokens[source])))
        stream = model.embedded(torch.tensor(tokens[base]))
        for layer in range(equality.N_BLOCKS + 1):
            for (at, token), frame in zip(group, frames(), strict=True):
                if at == layer:
                    change = (given[layer] - stream) @ frame @ frame.T
                    stream = stream + change * (torch.arange(5) == token)[:, None]
            stream = model.streams(stream, layer)[min(1, equality.N_BLOCKS - layer)]
        log_p = model.logits(stream).log_softmax(-1)
        words = [list(meaning).index(answer) for answer in wanted]
        expected = -log_p[range(40), words]
        (found,) = network.surprise_within([group], frames()[None], base, source, wanted)
        gradients = [torch.autograd.grad(one.sum(), drawn)[0] for one in (found, expected)]

    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)
    answers = network.patched_within(group, frames().detach(), base, source)
    assert answers.tolist() == meaning[log_p.argmax(-1)].tolist()
