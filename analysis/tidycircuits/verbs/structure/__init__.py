"""Are the circuits made of the same edges?"""
