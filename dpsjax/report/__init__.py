"""Results on disk: JSON, a page, tables and figures."""
