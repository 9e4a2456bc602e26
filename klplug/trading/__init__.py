"""The setup of an engine under trading terms, which backtests and live learners share."""
