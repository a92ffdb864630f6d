"""What the suites check. Each check turns a subject and a backend into a row."""
