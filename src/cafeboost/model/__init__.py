"""A model as a value, and what can be done with one. `Learner` ties a model to its folder."""
