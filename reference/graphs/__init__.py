"""Generated graphs of any family: how they are built, mutated, judged and simplified."""
