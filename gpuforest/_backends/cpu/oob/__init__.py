"""Add up out-of-bag votes and losses."""
