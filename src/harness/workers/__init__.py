"""A backend in a supervised process, and the tasks that run there."""
