"""One record for each question: its verb, the tables it needs, its figure and its reading."""
