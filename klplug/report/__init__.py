"""Plots, text tables and HTML reports.

`write_report` loads on first use, so that printing a text table does not import Plotly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
