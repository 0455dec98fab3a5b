"""From documents to weighted pairs of words."""
