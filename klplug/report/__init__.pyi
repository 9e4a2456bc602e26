from .backtest_report import write_report as write_report
