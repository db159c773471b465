"""A cleaning robot in a partly visible grid world, after marl-factory-grid's DirtyFactory-v0."""
