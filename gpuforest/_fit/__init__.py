"""From a table to trees: weights, bags, orders of categories, and batches."""
