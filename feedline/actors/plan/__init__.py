"""From a tree of nodes to a plan: numbers, spools and stages."""
