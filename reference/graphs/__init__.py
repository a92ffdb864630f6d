"""Generated graphs: how they are built, bent, judged and simplified."""
