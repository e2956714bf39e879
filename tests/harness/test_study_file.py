import pytest

from tidycircuits_harness.study.file import read_study
from tidycircuits_schemas.errors import InputError

CLEAN = """models = ["pythia-70m"]
[task]
builtin = "lsc"
draws = [1, 2]
[[discovery]]
method = "acdc-fast"
threshold = 0.001
[controls]
all = true
ablations = ["mean_clean"]
"""
SEARCH = 'method = "acdc-fast"\nthreshold = 0.001'


@pytest.fixture
def read(tmp_path):
    def saved(text, encoding="utf-8"):
        (tmp_path / "study.toml").write_bytes(text.encode(encoding))
        return read_study(tmp_path / "study.toml")

    return saved


@pytest.mark.parametrize(
    ("clean", "typed", "encoding"),
    [
        ("\n", "\r\n", "utf-8-sig"),
        ("\n", "\r", "utf-16"),
        ("[task]", "# für später\n\n[Task]", "cp1252"),
        ('method = "acdc-fast"', 'Method = " ACDC_fast"', "utf-8"),
        ("all =", "ALL =", "utf-8"),
        ('["mean_clean"]', '"Mean clean"', "utf-8"),
        ("[1, 2]", '["draw_1", "2"]', "utf-8"),
    ],
)
def test_a_study_as_people_type_it_equals_the_clean_one(read, clean, typed, encoding):
    assert read(CLEAN.replace(clean, typed), encoding) == read(CLEAN)


@pytest.mark.parametrize(
    ("clean", "typed", "message"),
    [
        ('"lsc"', "“lsc”", r"line 3.*use straight quotes"),
        ('"lsc"', "lsc", "put text in quotes"),
        ("0.001", "0,001", "write decimals with a point"),
        ("true", "True", "lower case"),
        ('"pythia-70m"', r'"C:\Users\me\model"', "write a path with /"),
        ("all = true", "all = true\nAll = false", "'all' is given twice"),
        ("all = true", "derive = ['cores']", "in controls, derive is 'cores'"),
        ("all = true", "randoms = 5", "unknown key 'randoms'; did you mean 'random'"),
        ("0.001", "0.001\nsweep = {}", "a threshold or a sweep, and not both"),
        ("threshold = 0.001", "sweep = {rule = 'best_in_range'}", "needs a size_range"),
        ("0.001", "0.001\nfaithfulness = 0.9", "faithfulness does not apply to the method acdc"),
        (SEARCH, 'method = "eap"', "needs a size, or a faithfulness"),
        (SEARCH, 'method = "eap"\nsize = [9, 1.0]', r"discovery\[1\].size, 1.0 is neither a whole"),
        (SEARCH, 'method = "eap"\nsize = "1%"', "nor a fraction of all edges"),
        (SEARCH, 'method = "eap"\nsize = true', "True is neither"),
        (
            SEARCH,
            'method = "eap"\nfaithfulness = 90',
            "faithfulness, at_least is 90: .* less than 1",
        ),
        (SEARCH, 'method = "eap"\nfaithfulness = {at_least = 0.9, draw = 1}', "mean 'draws'"),
        (CLEAN, "# nothing yet", "the key 'models' is missing"),
        ("[controls]", "[slurm]\nqos = '$(x)'\n[controls]", "in slurm, qos is"),
        ("[1, 2]", "[" * 5000, "nested too deeply"),
        ("[task]", "#" * 1_000_000, "limited to 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_slip_is_named_with_its_cure(read, clean, typed, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(clean, typed))
