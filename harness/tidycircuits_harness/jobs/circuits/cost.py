"""What finding and evaluating a circuit costs, from the model's shape."""

import pyarrow as pa

from tidycircuits_harness.discovery.overfitting import PROMPTS_COMPARED
from tidycircuits_harness.discovery.stream import PROMPTS_HELD, PROMPTS_PER_STEP
from tidycircuits_harness.engine.batch import patched_length
from tidycircuits_harness.jobs.work import Cost
from tidycircuits_harness.models.sources import ModelSource
from tidycircuits_harness.study.methods import Method, Settings, StepFlops

_FLOAT = 4  # bytes
_MOST_WORKING_BYTES = 2 << 30
_SHARE_A_PREPARATION = 5  # evaluations, about


def flops_per_token(source: ModelSource) -> int:
    """Two for each weight of the layers: four matrices in attention, and the MLP's two or three."""
    d: int = source.config.hidden_size
    return 2 * source.graph.n_layers * d * (4 * d + (2 + source.architecture.gated) * source.d_mlp)


class CostModel:
    """Operations and bytes. The factors are fitted to Pythia-70m and 160m on a CPU."""

    def __init__(self, source: ModelSource, prompts: pa.Table, chunk: int | None) -> None:
        graph = source.graph
        config = source.config
        d = config.hidden_size
        clean = prompts["clean"].to_pylist()
        n = len(clean)
        patched = patched_length(clean, prompts["corrupt"].to_pylist())
        longest = max(map(len, clean))

        per_position = n * flops_per_token(source)
        # Under a norm on a whole layer's queries and keys, each head computes them all.
        is_shared = source.architecture.qk_norm == "layer"
        of_norms = 4 * n * graph.n_layers * graph.n_heads * d * d if is_shared else 0
        self._steps = StepFlops(
            graph,
            patched_pass=(per_position + of_norms) * patched,
            unembedding=2 * n * d * config.vocab_size,
            flip=2 * n * patched * d * d / graph.n_heads,
            edge_sums=2 * n * patched * d * graph.n_edges(),
        )
        self._whole_pass = per_position * longest
        self._preparation = per_position * (longest + patched)

        vector = _FLOAT * n * d  # the bytes of one for each prompt
        self._n_prompts = n
        self._weights = source.weight_bytes
        # Keys and values at all positions, and what both passes leave at the patched ones.
        batches = vector * graph.n_layers * (2 * longest + 6 * patched)
        logits = _FLOAT * n * config.vocab_size
        self.prepared_bytes = batches + logits
        self._problem_bytes = batches + 3 * logits
        # The outputs of all sources, and the inputs of all ports, at the patched positions.
        self._state = vector * patched * len(graph.nodes) * (1 + graph.ports) / 2
        share_at_once = min(1, (chunk or n) / n)
        self._working = min(4 * self._state * share_at_once, _MOST_WORKING_BYTES)

    def search(self, method: Method, settings: Settings) -> Cost:
        effort = method.effort(self._steps, settings)
        if method.learns:
            return Cost(self._preparation + effort.flops, self._streaming_peak())
        return Cost(
            self._preparation + effort.flops,
            self._peak(self._problem_bytes + effort.states * self._state),
            prompts=self._n_prompts,
            chunked=not effort.states,
        )

    def selection(self, method: Method) -> Cost:
        """It shares the scoring's preparation, or that of two samples with the other sizes."""
        share = 2 * self._share(PROMPTS_COMPARED) if method.learns else 1
        flops = self._steps.patched_pass + self._steps.unembedding
        return Cost(share * flops, self._peak(share * self._problem_bytes))

    def evaluation(self, n_circuits: int, ablation: str) -> Cost:
        """Only under resampling do the positions before the first difference need no pass."""
        one_pass = self._steps.patched_pass if ablation == "resample" else 1.5 * self._whole_pass
        per_circuit = one_pass + 2 * self._steps.unembedding
        flops = self._preparation / _SHARE_A_PREPARATION + n_circuits * per_circuit
        return Cost(flops, self._peak(0))

    def _streaming_peak(self) -> float:
        """The window of prepared prompts, and one step's changes, gradients and tapes."""
        window = min(self._share(PROMPTS_HELD) * self.prepared_bytes, _MOST_WORKING_BYTES)
        step = min(6 * self._state * self._share(PROMPTS_PER_STEP), _MOST_WORKING_BYTES)
        return self._weights + window + step

    def _share(self, n_prompts: int) -> float:
        return min(1, n_prompts / self._n_prompts)

    def _peak(self, held: float) -> float:
        return self._weights + held + self._working / 2
