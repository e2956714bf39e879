"""The edge-patching engine: tensors in, tensors out, on whichever device holds the model.

Shapes are written with H heads in a layer, n chosen nodes or heads, T positions after the shared
prefix, P positions in the prefix, B prompts, d the model's width, dh a head's width and V tokens.
Positions come before prompts, so that the last position is one contiguous stretch of memory.

A block is a layer of the transformer, and a sublayer is either its heads or its MLP.
"""
