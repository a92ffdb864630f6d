"""Reports as text: for the terminal, Markdown and JUnit."""
