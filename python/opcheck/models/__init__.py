"""Records what a model's layers computed, and traces its reference. checker/models compares."""
