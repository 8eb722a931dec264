"""Actions that methods share. Each is a function that is called with a `Phase`, without gradient."""
