"""The work on circuits: finding them, deriving controls from them and evaluating all."""
