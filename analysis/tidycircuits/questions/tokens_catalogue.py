"""The named analyses of this package."""

from tidycircuits.questions.question import Analysis
from tidycircuits.verbs.general.token_profile import token_profile

ANALYSES = {
    "token-profile": Analysis(
        token_profile, "tokens", how_to_get='`extract` a study with builtin = "lsc"'
    ),
}
