"""Selection from scores, written slowly and obviously. An edge is (src, dst) and perhaps a port."""


def on_a_path(edges):
    """Drops edges whose source is fed by none or whose destination feeds none, until none is."""
    while True:
        fed = {"input"} | {edge[1] for edge in edges}
        read = {"logits"} | {edge[0] for edge in edges}
        left = [edge for edge in edges if edge[0] in fed and edge[1] in read]
        if len(left) == len(edges):
            return left
        edges = left


def greedily(scores, size):
    """Looks through all edges at every step. Of tied edges, the first in `scores` wins."""
    taken = []
    for _ in range(size):
        reached = {"logits"} | {edge[0] for edge in taken}
        candidates = [edge for edge in scores if edge[1] in reached and edge not in taken]
        if candidates:
            taken.append(max(candidates, key=lambda edge: abs(scores[edge])))
    return taken
