"""The verbs, which join the other folders."""
