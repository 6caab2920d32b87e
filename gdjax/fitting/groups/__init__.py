"""Rows that belong to groups: fitted apart as cells, or jointly with shared parameters."""
