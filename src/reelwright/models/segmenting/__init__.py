"""Networks that follow objects through a video."""
