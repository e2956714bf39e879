"""Circuit discovery on the engine. Like the engine, it needs only torch and NumPy."""
