"""The pack format: writing, reading and the cache."""
