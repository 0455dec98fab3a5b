"""Queries, scores and files, for any word vectors."""
