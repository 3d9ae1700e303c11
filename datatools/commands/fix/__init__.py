"""`fix`: apply remedies for the findings of `qa`."""
