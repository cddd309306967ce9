"""One module a data layout, each yielding examples."""
