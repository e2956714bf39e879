"""The report's questions on scored and ordered circuits."""

from tidycircuits.plots.estimates import plot_estimates
from tidycircuits.report.readings import sentences
from tidycircuits.report.section import Section

SECTIONS = (
    Section(
        "overlap-by-size",
        "Does the difference depend on the size of the circuits?",
        "Jaccard index of the edges with the largest scores, within and between conditions, with "
        "95% intervals. Crosses mark random circuits of each size.",
        sentences(
            "Over the sizes, the gap is {gap}.", "Between conditions, the index is {between}."
        ),
        plot_estimates,
        {"x": "top_k", "color": "term", "label": "Jaccard"},
        terms=("within", "between"),
    ),
    Section(
        "score-correlation",
        "Do conditions rank the edges alike?",
        "Spearman correlation of the magnitudes of two circuits' scores, within and between "
        "conditions, and their gap, with 95% intervals.",
        sentences(
            "Between conditions, the rank correlation is {between}.",
            "It is {within} within a condition.",
            "The gap is {gap}.",
        ),
        plot_estimates,
        {"x": "term", "color": "model", "label": "Spearman correlation"},
    ),
    Section(
        "overlap-trend",
        "Do circuits drift apart along the order of the conditions?",
        "Jaccard index of two circuits of a draw, by the steps of rank between their conditions: "
        "means over draws with 95% intervals.",
        sentences("With each step between conditions, the index changes by {slope}."),
        plot_estimates,
        {"x": "steps", "color": "model", "label": "Jaccard"},
        terms=("jaccard",),
        needs="three or more ordered conditions: `import` with --order, or a table of their ranks",
    ),
)
