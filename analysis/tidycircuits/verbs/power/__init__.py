"""Planning a study before its GPU time is spent."""
