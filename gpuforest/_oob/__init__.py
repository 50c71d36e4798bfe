"""The record of the bags, and the out-of-bag results that follow from it."""
