"""How much a user's file may hold. Each limit is several times what the largest real files need."""

MAX_TEXT_BYTES = 500_000_000  # CSV, JSON and other text
MAX_BINARY_BYTES = 2_000_000_000  # Parquet, Arrow and tensors, both as saved and unpacked
MAX_WORKBOOK_BYTES = 500_000_000  # unpacked
MAX_VALUES = 20_000_000  # in one JSON document or pickle; Llama 3 8B's scores take 5 million
MAX_ROWS = 20_000_000  # of one table in one file
MAX_COLUMNS = 2_000
MAX_EDGES = 5_000_000  # of one circuit or its graph; Llama 3 8B has 1.6 million
MAX_NODES = 10_000  # of one circuit; an 80-layer model of 64 heads has 5,202
