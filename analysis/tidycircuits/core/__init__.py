"""What all verbs share: the result row, the driver and the rule for group keys."""
