"""Where work runs: in this process, as a shard, on several devices or on Slurm."""
