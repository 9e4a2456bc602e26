"""Online portfolio selection on the Kullback-Leibler simplex.

Names are imported on first use, so that `klplug --help` does not import Numba and a backtest does not import SymPy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
