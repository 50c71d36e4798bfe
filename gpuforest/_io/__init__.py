"""Model files, and exchange with other libraries."""
