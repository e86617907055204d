"""From folders to a verdict, and the work that follows it."""
