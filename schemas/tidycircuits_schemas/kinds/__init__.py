"""The vocabulary that both halves share: metrics, kinds of circuit, roles and limits."""
