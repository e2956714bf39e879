"""Working a plan off, pass after pass, until nothing more is ready."""

from collections.abc import Callable, Sequence

from tidycircuits_harness.jobs.circuits.ability import inabilities
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.running.plan import Plan
from tidycircuits_harness.running.shards import Shard
from tidycircuits_harness.running.stages import Stages
from tidycircuits_schemas.store.ledger import Ledger, Undone


def work_off(
    plan: Plan,
    shard: Shard,
    here: Callable[[Sequence[Work]], None],
    stages: Stages | None,
    warn: Callable[[str], None],
) -> None:
    """Work is done `here`, or sent to `stages` if there are any and it costs anything."""
    unjudged = dict(plan.setting.models)
    while True:
        plan.refresh()
        entries = [Undone(work.label, work.makes) for work in plan.missing()]
        Ledger(plan.store).expect(plan.path, entries)
        mine = [work for work in shard.share(plan.work) if not plan.is_done(work)]
        given_up = {work.id for work in mine if stages and not stages.may_try(work)}
        ready = [work for work in mine if plan.is_ready(work) and work.id not in given_up]
        if not ready or any(work.first and work.id in given_up for work in mine):
            return

        first = [work for work in ready if work.first]
        for model in [] if first else [work.model for work in ready if work.dealt]:
            if source := unjudged.pop(model, None):
                for sentence in inabilities(plan.setting, source):
                    warn(f"Warning: {sentence}")

        if stages is None:
            here(first or mine)
        elif first:
            stages.run(first, together=True)
        elif free := [work for work in ready if not work.cost().flops]:
            here(free)
        else:
            stages.run(ready)
