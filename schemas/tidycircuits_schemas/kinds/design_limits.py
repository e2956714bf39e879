"""What a design needs for a verdict. The analysis applies it, and the harness warns of it."""

ALPHA = 0.05  # the level of each one-sided test

# Past either limit, the test of the Jaccard gap rejects over 7% of true nulls, so it is withheld.
MOST_COUNT_RATIO = 1.15  # of two conditions' numbers of discovery prompts
# Of the mean share of prompts that two draws of a condition have in common, times the root of the
# number of such pairs: the more pairs, the smaller the bias that the test can detect.
MOST_SHARING = 0.05

# If all circuits agree on each of N test prompts a condition, the interval of a crossover still
# reaches t / sqrt(N (N + 2)) to each side. That is within the default margin from this N on.
LEAST_TEST_PROMPTS = 33
