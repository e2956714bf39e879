"""Does a causal abstraction explain the model better than its nulls?"""
