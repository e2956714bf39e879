"""The store on disk: its folder, its jobs and its ledger."""
