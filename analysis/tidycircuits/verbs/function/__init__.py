"""Do the circuits do the same job?"""
