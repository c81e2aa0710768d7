"""The settings of the models, and the three global networks."""
