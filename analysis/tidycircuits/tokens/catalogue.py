"""The named analyses of this package."""

from tidycircuits.entry import Analysis
from tidycircuits.tokens.profile import token_profile

ANALYSES = {
    "token-profile": Analysis(
        token_profile, "tokens", how_to_get='`extract` a study with builtin = "lsc"'
    ),
}
