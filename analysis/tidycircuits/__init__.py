"""Test whether transformer circuits really differ, from tables alone.

Most verbs take plain frames and return a Polars one with the columns `term`, `n`, `estimate`,
`std_error`, `conf_low`, `conf_high`, `conf_level`, `statistic`, `p_value`, `method`, `unit` and
`reason`, after the columns that name the group. What cannot be computed is null, with a reason.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
