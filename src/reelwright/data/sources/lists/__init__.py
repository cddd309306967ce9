"""Label lists: from a file to cells, from cells to named columns, and from those to examples."""
