"""Serves the page on which people label, correct and retrain. It uses the API only."""
