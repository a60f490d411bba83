"""A model and a method for Fairsum, as plug-ins."""
