"""The named analyses of this package."""

from tidycircuits.questions.question import Analysis
from tidycircuits.verbs.abstraction import verbs

_HOW_TO_GET = "`extract` a study with an [mdl] section, such as the built-in mdl-planted"

ANALYSES = {
    name: Analysis(verb, "mdl_runs", how_to_get=_HOW_TO_GET)
    for name, verb in (
        ("mdl", verbs.mdl_verdict),
        ("mdl-summary", verbs.mdl_summary),
        ("mdl-records", verbs.mdl_records),
        ("mdl-frontier", verbs.mdl_frontier),
        ("mdl-fidelity", verbs.mdl_fidelity),
        ("mdl-accounting", verbs.mdl_accounting),
        ("mdl-sensitivity", verbs.mdl_sensitivity),
    )
}
