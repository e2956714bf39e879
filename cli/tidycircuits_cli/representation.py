"""The flags of `analyze` for representations."""

from argparse import ArgumentParser


def analyze_flags(sub: ArgumentParser) -> None:
    flags = sub.add_argument_group("representations", "--group names what folds must not share.")
    flags.add_argument("--site", nargs="+", help="such as residual or mlp_pre")
    flags.add_argument("--k", type=int, help="neighbours, for purity and information (default: 10)")
