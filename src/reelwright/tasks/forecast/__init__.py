"""Forecasts the frames that follow a video's last ones."""
