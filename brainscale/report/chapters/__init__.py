"""What each kind of result says in a report."""
