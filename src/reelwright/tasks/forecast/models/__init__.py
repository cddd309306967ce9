"""Holds the forecasting networks."""
