"""The section [slurm] of a study file."""

from typing import Annotated

from pydantic import Field

from tidycircuits_harness.study.section import Count, Section

# These go into a shell script's header, so they hold nothing that a shell or sbatch would act on.
Word = Annotated[str, Field(pattern=r"^[\w.,:&|*=@/+()\[\]-]+$", max_length=1000)]


class Slurm(Section):
    """The resources of one array task. What is left out is left to the cluster."""

    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None
    exclude: Word | None = None
    gres: Word | None = None
    gpus: int = Field(default=0, ge=0, le=1)
    cpus: Count | None = None
    memory_gb: Count | None = None
    minutes: Count = 240
    tasks: int = Field(default=32, ge=1, le=1000)
    attempts: int = Field(default=3, ge=1, le=100)
