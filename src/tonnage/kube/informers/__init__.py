"""Lists and watches objects, and delivers them as events of the model."""
