"""The conformance suites, and the pytest plugin that drives them."""
