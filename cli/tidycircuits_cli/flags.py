"""How a verb's options become flags. Names, types and defaults all come from its signature."""

from argparse import ArgumentParser, ArgumentTypeError, _ActionsContainer
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

if TYPE_CHECKING:
    from tidycircuits.questions.options import Option

# A flag that has no line here works all the same, and its help still gives its words and default.
_GLOSSARY = {
    "ablation": "resample, zero, mean_corrupt or mean_clean",
    "across": "the factors that take the place of the condition",
    "as_published": "use the paper's procedures",
    "at_least": "in how many circuits an edge must be",
    "bin_width": "of structural bits",
    "block": "the column within whose values levels are compared",
    "by": "further columns that tell groups apart",
    "chance": "the score of guessing",
    "cluster": "the column whose values are resampled whole",
    "codebook": "primary or quantized",
    "conf_level": "of intervals",
    "granularity": "edge or source",
    "group": "the column whose levels are compared; of activations, what folds must not share",
    "item": "the column of what is ranked",
    "k": "neighbours",
    "kind": "of circuit",
    "levels": "of --group",
    "looks": "numbers of draws at which you may stop",
    "margin": "of equivalence",
    "metric": ", ".join(METRIC_NAMED),
    "min_count": "of each null family in a valid bin",
    "one_way": "each factor alone",
    "order": "the column that orders the levels",
    "quantile": "of a bin's nulls",
    "rule": "of the verdict: pairwise or mean",
    "run_id": "only this run",
    "seed": "of any resampling",
    "size": "of circuits, in edges; on a store of compare, by default the chosen one",
    "site": "such as residual or mlp_pre",
    "split": "test, validation or train",
    "strata": "the column whose values are taken one at a time",
    "table": "features, condition-pairs, pairs, or a stored one",
    "target": "the least power, or recovery, that is enough",
    "unit": "the column of the unit of replication",
    "value": "the column to analyse",
    "values": "the columns to analyse",
    "x": "the column, or columns, to relate to --y",
    "y": "the column, or columns, to relate to --x",
}
_IN_PLACE_OF_NONE = {"margin": "0.05; in faithfulness, 0.1", "chance": "0; two-way: 0.5"}
# These take just so many values, and so the store and the analysis may follow them on the line.
_FIXED_VALUES = {
    "levels": ("LEVEL", "REFERENCE"),
    "size_range": ("LOW", "HIGH"),
    "unit": ("NAME",),
}


def add_flag(
    parser: _ActionsContainer, uses: Sequence["Option"], *, note: str | None = None
) -> None:
    """One flag for the option of one name, as one or several verbs have it."""
    option = uses[0]
    flag = "--" + option.name.replace("_", "-")
    if bool in option.types:
        parser.add_argument(flag, action="store_true", help=_help(uses, note))
        return
    read, metavar = _reader(option)
    settings: dict[str, Any] = {"metavar": metavar}
    if option.name in _FIXED_VALUES:
        metavars = _FIXED_VALUES[option.name]
        if len(metavars) > 1:
            settings = {"nargs": len(metavars), "metavar": metavars}
    elif any(use.several for use in uses):
        settings["nargs"] = "+"
    parser.add_argument(flag, type=read, help=_help(uses, note), **settings)


def add_flags_of(
    parser: ArgumentParser, verb: Callable[..., object], *, without: Sequence[str] = ()
) -> None:
    from tidycircuits.questions.options import options_of

    for name, option in options_of(verb).items():
        if name not in without:
            add_flag(parser, [option])


def _help(uses: Sequence["Option"], note: str | None) -> str:
    """What the flag is, its words, any `note`, and its default if all `uses` agree in that."""
    words = dict.fromkeys(word for use in uses for word in use.words)
    said = [_GLOSSARY.get(uses[0].name), ", ".join(words), note]
    text = "; ".join(clause for clause in said if clause)
    default, *others = {_default(use) for use in uses}
    if default and not others:
        text = f"{text} ({default})".lstrip()
    return text.replace("%", "%%")  # argparse formats it


def _default(option: "Option") -> str | None:
    if option.required:
        return "required"
    default = option.default
    if default is None:
        default = _IN_PLACE_OF_NONE.get(option.name)
    if default is None or default is False:
        return None
    if isinstance(default, list | tuple):
        default = " ".join(map(str, default))
    return f"default: {default}"


def _reader(option: "Option") -> tuple[Callable[[str], object], str]:
    """What reads one value, and what stands for one in the help."""
    if option.name == "seed":
        return _seed, "N"
    if option.types == (str,):
        return str, "NAME"
    number, metavar = (float, "X") if float in option.types else (int, "N")
    if str in option.types:
        return partial(_number_or_word, number), f"{metavar}|WORD"
    return number, metavar


def _number_or_word(number: Callable[[str], object], text: str) -> object:
    try:
        return number(text)
    except ValueError:
        return text


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number from 0")
    return int(text)
